import random

import pytest
import torch
from torch.nn import functional as F

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, random_sizes, shaken

POINTWISE = {
    "relu()": F.relu,
    "gelu()": F.gelu,
    'gelu("tanh")': lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu()": lambda x: F.silu(1.702 * x) / 1.702,
    "silu()": F.silu,
    "sigmoid()": torch.sigmoid,
    "tanh()": torch.tanh,
    "elu()": F.elu,
    "elu(0.3)": lambda x: F.elu(x, 0.3),
    "leaky_relu()": F.leaky_relu,
    "leaky_relu(0.2)": lambda x: F.leaky_relu(x, 0.2),
    "hardswish()": F.hardswish,
    "mish()": F.mish,
    "softplus()": F.softplus,
    "softplus(3, threshold=2)": lambda x: F.softplus(x, 3, 2),
    "identity()": lambda x: x,
    "softmax()": lambda x: x.softmax(-1),
    "softmax(1)": lambda x: x.softmax(1),
}


@pytest.mark.parametrize("source", POINTWISE)
@pytest.mark.filterwarnings("ignore:.*which has one value")
def test_matches_pytorch(source, device):
    rng = random.Random(source)
    for _ in range(3):
        sizes = random_sizes(rng)
        model = network(source, ("B", *sizes), device=device)
        assert_agree(model, POINTWISE[source], 4 * torch.randn(3, *sizes, device=device))


@pytest.mark.parametrize("source", [*POINTWISE, "dy_tanh()", "snake()", "dropout()", "drop_path()"])
def test_sizes_are_inferred_through_it(source):
    assert resolve(f"linear(); {source}", ("B", 3), ("B", 7)).nodes[0].args["out_features"] == 7


def test_dy_tanh(device):
    model = shaken("dy_tanh(init_alpha=0.5)", ("B", "T", 5), device)
    layer = model[0]
    assert {name: p.shape for name, p in layer.named_parameters()} == {"alpha": (1,), "gamma": (5,), "beta": (5,)}
    x = torch.randn(2, 5, 5, device=device)
    assert_agree(model, lambda x: layer.gamma * torch.tanh(layer.alpha * x) + layer.beta, x)
    fresh = network("dy_tanh(init_alpha=0.5)", ("B", "T", 5), device=device)
    torch.testing.assert_close(fresh(x), torch.tanh(x / 2))


def test_snake_has_one_frequency_for_each_channel(device):
    model = shaken("snake(alpha=2.0)", ("B", 4, "L"), device)
    alpha = model[0].alpha
    assert alpha.shape == (4,)
    x = torch.randn(2, 4, 4, device=device)
    assert_agree(model, lambda x: x + torch.sin(alpha[:, None] * x) ** 2 / alpha[:, None], x)


def test_snake_survives_a_frequency_of_zero_in_half_precision(device):
    model = network('snake(init={"alpha": 0})', ("B", 4), dtype="float16", device=device)
    x = torch.randn(2, 4, device=device).half()
    assert torch.equal(model(x), x)


@pytest.mark.parametrize("source", ["snake(6)", "snake(dim=6)", "snake(6, dim=6)", "dy_tanh(6)"])
def test_a_written_width_is_passed_backwards(source):
    assert resolve(f"linear(); {source}", ("B", 3)).output_shape == ("B", 6)


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("softmax(0)", ("B", 4), "E_CONSTRAINT", "batch axis"),
        ("softmax(-2)", ("B", 4), "E_CONSTRAINT", "batch axis"),
        ("softmax(2)", ("B", 4), "E_CONSTRAINT", "only 2 axes"),
        ('gelu("fast")', ("B", 4), "E_ARGUMENT", '"tanh"'),
        ("softplus(0)", ("B", 4), "E_ARGUMENT", "above 0"),
        ("leaky_relu(alpha=0.2)", ("B", 4), "E_ARGUMENT", "negative_slope"),
        ("swish()", ("B", 4), "E_OPERATOR", "silu"),
        ("snake(3)", ("B", 4, 9), "E_CONSTRAINT", "has 4 channels"),
        ("snake(4, dim=5)", ("B", 4, 9), "E_ARGUMENT", "another name"),
        ("snake()", ("B", "T", 8), "E_CONSTRAINT", "transpose(1, 2)"),
        ("dy_tanh()", ("B", 4, "L"), "E_CONSTRAINT", "free axis L"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)

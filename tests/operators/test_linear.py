import random

import pytest
import torch
from torch import nn

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, repaired, shaken


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("middle", [(), (3,), (2, 3, 2)])
def test_matches_pytorch(middle, bias, device):
    rng = random.Random(len(middle))
    width, out = rng.randint(1, 9), rng.randint(1, 9)
    model = network(f"linear({out}, bias={bias})", ("B", *middle, width), device=device)
    twin = nn.Linear(width, out, bias, device=device)
    twin.load_state_dict(model[0].state_dict())
    shared = dict(model[0].named_parameters())
    x = torch.randn(2, *middle, width, device=device)
    assert_agree(model, lambda x: torch.func.functional_call(twin, shared, x), x)


def test_equalized_scales_on_each_call(device):
    fresh = network("linear(100, equalized=True)", ("B", 64))[0]
    assert fresh.weight.std().item() == pytest.approx(1, abs=0.05) and not fresh.bias.any()
    model = shaken("linear(3, equalized=True)", ("B", 64), device)
    assert_agree(model, lambda x: x @ model[0].weight.T / 8 + model[0].bias, torch.randn(2, 64, device=device))


def test_spectral_norm_bounds_the_gain():
    model = network("linear(5, spectral_norm=True, bias=False)", ("B", 4))
    for _ in range(50):
        matrix = model(torch.eye(4))
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=1e-3)


def test_in_features_is_passed_backwards():
    assert resolve("linear(); linear(2, in_features=6)", ("B", 3)).nodes[0].args["out_features"] == 6


def test_every_token_is_costed():
    assert resolve("linear(32)", ("B", 10, 16)).profile().macs == 5120


def test_an_image_is_refused():
    check_refusal("linear(6)", ("B", 3, 6, 6), "E_CONSTRAINT", "[B, 3, 6, 6]")
    assert repaired("linear(6)", ("B", 3, 6, 6)) == "flatten()\nlinear(6)"


def test_a_free_width_is_refused():
    check_refusal("flatten(); linear(2)", ("B", "T", 4), "E_CONSTRAINT", "4*T", "free axis T")


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("linear(5, spectral_norm=True)", torch.nn.Linear(4, 5)),
        ("deconv1d(5, 2, spectral_norm=True)", torch.nn.ConvTranspose1d(3, 5, 2)),
    ],
)
def test_spectral_norm_takes_the_steps_of_pytorchs(source, layer):
    ours, theirs, x = (
        network(source, ("B", 3, 4))[0],
        torch.nn.utils.parametrizations.spectral_norm(layer),
        torch.randn(2, 3, 4),
    )
    theirs.load_state_dict({name: torch.randn_like(tensor) for name, tensor in theirs.state_dict().items()})
    ours.load_state_dict(theirs.state_dict())
    for each in (ours, theirs):
        (each(x) * each(x)).sum().backward()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*(each.parametrizations.weight.original.grad for each in (ours, theirs)))

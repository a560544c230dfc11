"""The activations, arithmetic, shape, token and recurrent operators under PyTorch's tracers."""

import pytest
import torch
from support.helpers import need_torch

from hndl.testing import example_inputs
from hndl.torch import network

NETWORKS = {
    "tokens": """
h = pos_embed(embedding(x, 5, 4), 64, mask=mask)
pools = concat(pool_tokens(h, "mean", mask=mask), pool_tokens(h, "max", mask=mask), pool_tokens(h, "last", mask=mask))
concat(pools, pool_tokens(pos_embed(cls_token(h), 65), "first"), gather_token(h, x))
""",
    "values": """
fourier_features(reshape(cast(x), -1, 1), 2)
quick_gelu(); dy_tanh(); clamp(-1, 1e9); hopfield(3, steps=2); learned_scale(init_value=1); drop_path(0.5)
h = scale(2)
broadcast_add(broadcast_mul(h, reshape(cast(mask), -1, 1)), constant(1, 4, value=2))
""",
    "shapes": """
h = embedding(x, 5, 4)
a, b = chunk(h, 2, dim=-1)
scores = softmax(matmul(a, transpose(b, 1, 2)))
signal = pad(snake(permute(matmul(scores, h), 2, 1)), 1, 2, mode="replicate")
first, rest = split(sum(signal, 2), 1)
concat(sinusoidal_embed(first, 4), flatten(rest), mean(where(mask, cast(x), scale(cast(x), 2)), 1, keepdim=True))
""",
}
RECURRENT = "embedding(x, 5, 4); lstm(2, bidirectional=True, mask=mask); gru(2)"


def model_of(source):
    shapes = {"x": ("B", "T"), "mask": ("B", "T")}
    return network(source, shapes, input_dtype={"x": "int64", "mask": "bool"}, device="cpu").eval()


def inputs_of(model, **sizes):
    return tuple(example_inputs(model.plan, **sizes).values())


@pytest.mark.parametrize("name", NETWORKS)
def test_compile_and_export_keep_the_sizes_free(name):
    need_torch("2.6", "Dim.DYNAMIC")
    model = model_of(NETWORKS[name])
    first, second = inputs_of(model, B=3, T=5), inputs_of(model, B=6, T=9)
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(model, first, dynamic_shapes=(free, free)).module()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    for traced in (exported, compiled):
        torch.testing.assert_close([traced(*first), traced(*second)], [model(*first), model(*second)])


@pytest.mark.parametrize("source", [*NETWORKS.values(), RECURRENT], ids=[*NETWORKS, "recurrent"])
def test_fx_autocast_and_an_empty_batch(source):
    model = model_of(source)
    inputs = inputs_of(model)
    expected = model(*inputs)
    assert model(*(tensor[:0] for tensor in inputs)).shape == expected[:0].shape
    with torch.autocast("cpu"):
        assert (model(*inputs) - expected).norm() < 0.1 * expected.norm()
    need_torch("2.6", "torch.fx on promote_types")
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(*inputs), expected)


def test_recurrent_layers_export_at_a_fixed_length():
    model = model_of(RECURRENT)
    exported = torch.export.export(model, inputs_of(model, B=2, T=3)).module()
    other = torch.tensor([[4, 2, 3], [1, 0, 2]]), torch.tensor([[False, True, True], [True, False, False]])
    torch.testing.assert_close(exported(*other), model(*other))

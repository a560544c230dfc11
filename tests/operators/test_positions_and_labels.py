"""Sinusoidal positions and timesteps, and embeddings of labels and padding."""

import math

import pytest
import torch
from torch import nn
from transformers.models.distilbert.modeling_distilbert import create_sinusoidal_embeddings

from hndl import HNDLWarning, resolve
from hndl.torch import build, materialize, network
from tests.operators.sequence_checks import assert_matches, assert_refused

IDS = {"input_shape": ("B", "T"), "input_dtype": "int64"}


@pytest.mark.parametrize("width", [1, 7, 16])
def test_positions_are_distilberts_table_at_any_length(width, device):
    model = network("sinusoidal_pos()", ("B", "T", width), device=device)
    table = torch.empty(100, width)
    create_sinusoidal_embeddings(100, width, table)
    for length in (1, 100):
        x = torch.randn(2, length, width, device=device, requires_grad=True)
        torch.testing.assert_close(model(x), x + table[:length].to(device), rtol=0, atol=2e-5)
        assert torch.equal(torch.autograd.grad(model(x).sum(), x)[0], torch.ones_like(x))
    assert model.plan.conditions == () and not model.state_dict()


def test_half_precision_keeps_far_positions_apart():
    x = torch.zeros(1, 3000, 8)
    half = network("sinusoidal_pos()", ("B", "T", 8), dtype="bfloat16")(x.bfloat16())
    assert torch.equal(half, network("sinusoidal_pos()", ("B", "T", 8))(x).bfloat16())


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_timesteps_are_ddpms(dtype, shape):
    model = network("sinusoidal_embed(freq_shift=1)", ("B", *shape), ("B", 128), input_dtype=dtype)
    steps = torch.arange(1000).to(getattr(torch, dtype))
    angles = steps[:, None] * torch.exp(torch.arange(64) * -(math.log(10000) / 63))
    assert torch.equal(model(steps.view(-1, *shape)), torch.cat([angles.sin(), angles.cos()], 1))


@pytest.mark.parametrize("shape", [(), (5,), (2, 3)])
@pytest.mark.parametrize("index", [0, 2, -1])
def test_embedding_matches_pytorch(shape, index, device):
    model = network(f"embedding(4, 3, padding_idx={index})", ("B", *shape), input_dtype="int64", device=device)
    assert model.plan.output_shape == ("B", *shape, 3)
    assert not model["n0"].weight[index].any()
    ids = torch.arange(4 * math.prod(shape), device=device).view(4, *shape) % 4
    assert_matches(model["n0"], nn.Embedding(4, 3, padding_idx=index), dict, [ids])


@pytest.mark.parametrize("init", ["1.0", "normal(std=0.02)"])
def test_init_leaves_the_padding_row_at_zero(init):
    plan = resolve(f'embedding(4, 3, padding_idx=-2, init={{"weight": {init}}})', **IDS)
    exec(plan.to_python_source(), scope := {})
    materialized = materialize(build(plan, "meta"), "cpu")
    for model in (build(plan), materialized, scope["Model"]()):
        assert model.nodes.n_n0.weight.any(1).tolist() == [True, True, False, True]


def test_the_ranks_that_were_the_only_ones_are_still_inferred():
    for source, output in (("embedding(9, 4)", ("B", 6, 4)), ("sinusoidal_embed(12)", ("B", 12))):
        assert resolve(f"reshape()\n{source}", ("B", 2, 3), input_dtype="int64").output_shape == output


def test_the_width_of_a_label_is_inferred():
    shapes = {"x": ("B", 6), "label": ("B",)}
    plan = resolve("add(x, embedding(label, 10))", shapes, input_dtype={"label": "int64"})
    assert plan.nodes[0].args["dim"] == 6


def test_embedded_tokens_that_are_read_as_channels_get_a_warning():
    with pytest.warns(HNDLWarning, match="holds the tokens of embedding"):
        resolve("embedding(9, 4)\nconv1d(3, 1)", ("B", 6), input_dtype="int64")


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("embedding(4, 3, padding_idx=4)", ("B",), "E_ARGUMENT", "from 0 to 3"),
        ("embedding(4, 3, padding_idx=-5)", ("B",), "E_ARGUMENT", "from 0 to 3"),
        ("embedding(4, 3)", ("B", *[1] * 7), "E_CONSTRAINT", "8 axes"),
        ("sinusoidal_embed(2, freq_shift=1)", ("B",), "E_CONSTRAINT", "make the width 4 or more"),
        ("sinusoidal_embed(7)", ("B",), "E_CONSTRAINT", "a multiple of 2"),
        ("sinusoidal_embed(8)", ("B", "N"), "E_CONSTRAINT", "free axis N"),
        ("sinusoidal_embed(8)", ("B", 2, 2), "E_CONSTRAINT", "sinusoidal_pos()"),
        ("sinusoidal_pos()", ("B", 5), "E_CONSTRAINT", "embedding(num_embeddings, dim)"),
    ],
)
def test_refusals(source, shape, code, text):
    assert_refused(source, shape, code, text, input_dtype="int64")

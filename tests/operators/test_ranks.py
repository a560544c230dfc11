"""Every built-in operator at the fewest and the most axes that a tensor can have."""

import random
from collections.abc import Mapping

import pytest
import torch
from torch.nn import functional as F

from hndl import Registry, analyze
from hndl.notebook import probe
from hndl.testing import example_inputs
from hndl.torch import build, network
from tests.operators.basic_support import assert_agree, check_refusal, repaired

REGISTRY = Registry.builtins()


def at_rank(shape, rank, rng):
    """The shape with only its batch, or with more axes: before its last one, or after it."""
    if rank == 1:
        return shape[:1]
    place = rng.choice((len(shape), max(len(shape) - 1, 1)))
    return (*shape[:place], *[2] * (rank - len(shape)), *shape[place:])


@pytest.mark.parametrize("alias", REGISTRY.aliases)
def test_any_rank_gives_a_diagnostic_or_the_planned_shape(alias):
    for example in REGISTRY[alias].examples:
        for rank in () if example.network else (1, 6, 8):
            seed = f"{example.source} {rank}"
            if isinstance(example.input_shape, Mapping):
                shapes = {name: at_rank(s, rank, random.Random(seed)) for name, s in example.input_shape.items()}
            else:
                shapes = at_rank(example.input_shape, rank, random.Random(seed))
            analysis = analyze(example.source, shapes, input_dtype=example.input_dtype)
            if errors := analysis.errors:
                assert all(error.code not in ("E_REGISTRY", "E_INTERNAL") for error in errors), (shapes, errors)
                continue
            plan = analysis.plan  # `resolve` would warn where the new rank fixes a free axis
            inputs = example_inputs(plan)
            sizes = {name: n for port in plan.inputs for name, n in zip(port.shape, inputs[port.name].shape)}
            free = {name: n for name, n in sizes.items() if isinstance(name, str)}
            planned = tuple(eval(str(size), {}, free) for size in plan.output_shape)
            assert build(plan, "cpu")(**inputs).shape == planned, (example.source, shapes)


CALLS = {
    "flatten()": lambda x: x.flatten(1),
    "transpose(1, -1)": lambda x: x.transpose(1, -1),
    "concat(x, tanh(x), axis=-2)": lambda x: torch.cat([x, x.tanh()], -2),
    "a, out = split(1, dim=-1)": lambda x: x[..., 1:],
    "a, b, out = chunk(3, dim=-1)": lambda x: x[..., 2:],
    "softmax(-2)": lambda x: x.softmax(-2),
    "layer_norm()": lambda x: F.layer_norm(x, (3,)),
    "group_norm(1)": lambda x: F.group_norm(x, 1),
    "instance_norm()": F.instance_norm,
    "batch_norm()": lambda x: F.batch_norm(x, None, None, training=True),
    "pad(1, 2, 0, 0, 0, 0, 0, 0, 1, 0)": lambda x: F.pad(x, (1, 2, 0, 0, 0, 0, 0, 0, 1, 0)),
    'pad(2, 1, mode="reflect")': lambda x: x[..., [2, 1, 0, 1, 2, 1]],
    'pad(0, 0, 0, 0, 1, 0, mode="replicate")': lambda x: x[..., [0, 0, 1], :, :],
}


@pytest.mark.parametrize("rank", [6, 8])
@pytest.mark.parametrize("source", CALLS)
def test_many_axes_give_pytorchs_values(source, rank):
    sizes = (*[2] * (rank - 2), 3)
    model = network(source, ("B", *sizes), device="cpu")
    x = torch.randn(2, *sizes, requires_grad=True)
    weights = torch.randn_like(CALLS[source](x))
    found = [(out, torch.autograd.grad(out, x, weights)) for out in (model(x), CALLS[source](x))]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_permute_takes_eight_axes():
    model = network("permute(7, 1, 6, 2, 5, 3, 4)", ("B", 1, 2, 3, 1, 2, 3, 4), device="cpu")
    assert_agree(model, lambda x: x.permute(0, 7, 1, 6, 2, 5, 3, 4), torch.randn(2, 1, 2, 3, 1, 2, 3, 4))


@pytest.mark.parametrize("source", ["flatten()", "softmax()", "pad(1, 1)", "permute(1)", "concat(x, x)", "l2_norm()"])
def test_one_number_for_each_example_is_told_to_add_an_axis(source):
    check_refusal(source, ("B",), "E_CONSTRAINT", "unsqueeze(1)")


def test_an_edit_is_offered_that_makes_a_feature_of_a_number():
    assert repaired("linear(4)", ("B",)) == "unsqueeze(1)\nlinear(4)"
    assert repaired("concat(x, t)", {"x": ("B", 4), "t": ("B",)}) == "concat(x, unsqueeze(t, 1))"


def test_tensors_with_only_a_batch_axis_are_shown_costed_and_probed():
    source = "linear(unsqueeze(t, 1), 16); gelu(); linear(); squeeze(1)\ntanh()"
    model = network(source, {"t": ("B",)}, ("B",), device="cpu")
    assert "[B]" in str(model.plan)
    assert model.plan.profile(B=3).macs == 3 * (16 + 16)
    t = torch.randn(32)
    result = probe(model, t, lambda out: F.mse_loss(out, t.sin()))
    assert not result.findings and "tanh" in str(result)


def test_probe_finds_a_dead_activation_of_one_number():
    model = network('linear(1, init={"bias": -100}); squeeze(1); relu()', ("B", 4), device="cpu")
    result = probe(model, torch.randn(64, 4), lambda out: F.mse_loss(out, torch.ones(64)))
    assert "dead" in [finding.kind for finding in result.findings]

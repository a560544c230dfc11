"""`mean`, `sum`, `amax`, `amin`, `var` and `std`."""

import functools
import json
import random

import pytest
import torch

from hndl import HNDLError, resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, repaired

ALIASES = ["mean", "sum", "amax", "amin", "var", "std"]
IMAGE = ("B", 4, 6, 6)


@pytest.mark.parametrize("alias", ALIASES)
def test_random_calls_are_pytorchs(alias, device):
    rng = random.Random(alias)
    for _ in range(20):
        rank = rng.randint(2, 8)
        sizes = [rng.randint(2, 3) for _ in range(1, rank)]
        axes = rng.sample(range(1, rank), rng.randint(1, rank - 1))
        arguments = {"dim": tuple(rng.choice([axis, axis - rank]) for axis in axes), "keepdim": rng.random() < 0.5}
        if alias in ("var", "std") and rng.random() < 0.7:
            arguments["correction"] = rng.choice([0, 1, 1.5])
        source = f"{alias}({', '.join(f'{name}={value}' for name, value in arguments.items())})"
        theirs = functools.partial(getattr(torch, alias), **arguments)
        x = torch.randn(2, *sizes, device=device)
        model = network(source, ("B", *sizes), device=device)
        assert model.plan.output_shape == ("B", *theirs(x).shape[1:]), source
        assert_agree(model, theirs, x)


@pytest.mark.parametrize("alias", ["amax", "amin"])
def test_ties_share_the_gradient(alias):
    x = torch.ones(2, 4, requires_grad=True)
    network(f"{alias}(1)", ("B", 4), device="cpu")(x).sum().backward()
    assert torch.equal(x.grad, torch.full((2, 4), 0.25))


@pytest.mark.parametrize("alias", ["mean", "sum"])
def test_one_axis_is_stored_as_an_integer_however_it_is_written(alias):
    plans = [resolve(f"{alias}({dim})", IMAGE) for dim in ("2", "(2,)", "[2]", "axis=2")]
    assert {json.dumps(dict(plan.nodes[0].args)) for plan in plans} == {'{"dim": 2, "keepdim": false}'}
    assert len({plan.semantic_digest for plan in plans}) == 1


@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.parametrize(
    ("arguments", "output"), [("(2, 3)", ("B", 9)), ("(-1, 2), keepdim=True", ("B", 9, 1, 1)), ("2", ("B", 9, "W"))]
)
def test_sizes_are_inferred_backwards(alias, arguments, output):
    plan = resolve(f"conv(kernel_size=1); {alias}({arguments})", ("B", 3, "H", "W"), output)
    assert plan.nodes[0].args["out_channels"] == 9


def test_the_rank_is_inferred_backwards():
    plan = resolve("reshape(3); amax((2, -1))", ("B", 3), ("B", 3))
    assert plan.nodes[0].output_shapes["out"] == ("B", 3, 1, 1)


@pytest.mark.parametrize(
    ("source", "code", "text"),
    [
        ("mean(())", "E_ARGUMENT", "tuple of different integers"),
        ("mean((2, 2))", "E_ARGUMENT", "tuple of different integers"),
        ("mean((2, True))", "E_ARGUMENT", "tuple of different integers"),
        ("amax((1, -3))", "E_CONSTRAINT", "axis 1 of [B, 4, 6, 6] twice"),
        ("sum((0, 1))", "E_CONSTRAINT", "batch axis"),
        ("std((1, -4))", "E_CONSTRAINT", "batch axis"),
        ("amin((1, 4))", "E_CONSTRAINT", "only 4 axes"),
        ("amax()", "E_ARGUMENT", "needs dim"),
        ("amax(2, 3)", "E_ARGUMENT", "amax((2, 3))"),
        ("var(1, unbiased=False)", "E_ARGUMENT", "correction=0 for unbiased=False"),
        ("std(1, False)", "E_ARGUMENT", "correction=0 for unbiased=False"),
        ("reduce_std(1)", "E_OPERATOR", "correction=0"),
        ("mean(1, keepdim=True); var(1)", "E_CONSTRAINT", "gives NaN"),
        ("std(1, correction=4)", "E_CONSTRAINT", "at least 5 values"),
        ("var((2, 3), correction=36)", "E_CONSTRAINT", "holds 36"),
    ],
)
def test_refusals(source, code, text):
    check_refusal(source, IMAGE, code, text)


def test_too_few_values_on_a_free_axis_are_refused_at_run_time():
    model = network("std((2, 3))", ("B", 3, "H", "W"), device="cpu")
    assert model(torch.randn(2, 3, 1, 2)).isfinite().all()
    with pytest.raises(HNDLError, match=r"H\*W >= 2"):
        model(torch.randn(2, 3, 1, 1))
    assert resolve("std(1, correction=0)", ("B", "T")).conditions == ()


def test_keepdim_is_offered():
    assert repaired("amax((2, 3)); conv(2, 1)", IMAGE) == "amax((2, 3), keepdim=True); conv(2, 1)"

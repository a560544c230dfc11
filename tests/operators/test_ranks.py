"""Every built-in operator at the fewest and the most axes that a tensor can have."""

import random
from collections.abc import Mapping

import pytest

from hndl import Registry, analyze, resolve
from hndl.testing import example_inputs
from hndl.torch import build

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
            if errors := analyze(example.source, shapes, input_dtype=example.input_dtype).errors:
                assert all(error.code not in ("E_REGISTRY", "E_INTERNAL") for error in errors), (shapes, errors)
                continue
            plan = resolve(example.source, shapes, input_dtype=example.input_dtype)
            inputs = example_inputs(plan)
            sizes = {name: n for port in plan.inputs for name, n in zip(port.shape, inputs[port.name].shape)}
            free = {name: n for name, n in sizes.items() if isinstance(name, str)}
            planned = tuple(eval(str(size), {}, free) for size in plan.output_shape)
            assert build(plan, "cpu")(**inputs).shape == planned, (example.source, shapes)

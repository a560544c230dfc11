"""Inputs at sizes that a model accepts, for tracing it and for checking what was traced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError
from ...isolation.precision import full_precision
from ...isolation.randomness import own_randomness
from ...plan import ResolvedPlan
from ...shapes.conditions import Conditions
from ...solver import Port
from ...text import shorten
from ...values import FLOAT_DTYPES, brief
from ..model import Model
from ..runtime.free_axes import batch_axes, check_conditions, concrete, free_axes, given_size

# Odd sizes come first: a tracer may simplify what happens to divide evenly. Checkpoints often need the larger ones.
_STARTS = (13, 37, 64, 224, 16000)
_LARGEST = 2**26


def checked_sizes(plan: ResolvedPlan, sizes: Any) -> dict[str, int]:
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise HNDLError("E_ARGUMENT", f"sizes must be a mapping, not {brief(sizes)}", help='write sizes={"B": 1}')
    fixed = {name: given_size(plan, name, size, f'sizes={{"{name}": 32}}') for name, size in sizes.items()}
    check_conditions(plan, fixed, "E_CONSTRAINT")
    return fixed


def sizes_near(plan: ResolvedPlan, fixed: Mapping[str, int], batch: int, start: int, apart: int = 1) -> dict[str, int]:
    """Sizes for every free axis that meet the conditions. They differ where they may, so that none is mistaken."""
    conditions, batches, chosen = Conditions(plan.requirements), batch_axes(plan), dict(fixed)
    open_ = [name for name in free_axes(plan) if name not in fixed]
    for wanted, names in ((batch, [n for n in open_ if n in batches]), (start, [n for n in open_ if n not in batches])):
        for position, name in enumerate(names):
            period = conditions.ranges[name].period if name in conditions.ranges else 1
            least = 2 * period if wanted > 1 else 1  # or an inner size might be 1, which PyTorch takes for a constant
            chosen[name] = conditions.nearest(name, max(wanted, least) + apart * position * period)
    if not all(c.holds(chosen) for c in plan.requirements if chosen.keys() >= set(c.names)):
        chosen |= next(reversed(conditions.alternatives(chosen, open_)), {})
    return chosen


def random_inputs(
    plan: ResolvedPlan, sizes: Mapping[str, int], generator: torch.Generator | None = None
) -> Iterator[tuple[Port, torch.Tensor]]:
    """Values on the CPU, yet to be cast. Integers and masks are 1, then 0 towards a row's end."""
    masks = {node.inputs.get("mask") for node in plan.nodes}
    for port in plan.inputs:
        shape = concrete(port.shape, sizes) or ()
        if port.dtype in FLOAT_DTYPES and port.ref not in masks:
            yield port, torch.randn(shape, generator=generator, device="cpu")
        else:
            lengths = torch.randint(1, shape[-1] + 1, (*shape[:-1], 1), generator=generator, device="cpu")
            yield port, torch.arange(shape[-1], device="cpu") < lengths


def inputs_at(model: Model, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
    """Random inputs for the model as it is now, which leave the random state alone."""
    plan, inputs = model.plan, []
    for port, values in random_inputs(plan, sizes, torch.Generator().manual_seed(0)):
        dtype = model._marker.dtype if port.dtype == plan.dtype else getattr(torch, port.dtype or "")
        inputs.append(values.to(model.device, dtype))
    return tuple(inputs)


@contextlib.contextmanager
def _for_comparing(device: torch.device) -> Iterator[None]:
    """A GPU's TF32 is off by several times the tolerance, which would get a right export refused."""
    with torch.no_grad(), full_precision(device), own_randomness():
        yield


def working_sizes(model: Model, fixed: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Ever larger sizes at which the model runs. Conditions do not tell all: a probed node may still refuse one."""
    failures, found = [], False
    for start in _STARTS:
        sizes = sizes_near(model.plan, fixed, 3, start)
        if start > _STARTS[0] and any(
            torch.Size(concrete(port.shape, sizes) or ()).numel() > _LARGEST for port in model.plan.inputs
        ):
            break
        try:
            with _for_comparing(model.device):
                model(*inputs_at(model, sizes))
        except (HNDLError, RuntimeError) as error:
            failures.append(error)
        else:
            found = True
            yield sizes
    if not found:
        raise failures[0]


class Trial(NamedTuple):
    sizes: dict[str, int]
    inputs: tuple[torch.Tensor, ...]
    results: list[torch.Tensor]
    tolerance: float


def trials_around(model: Model, fixed: Mapping[str, int], traced_at: dict[str, int]) -> Iterator[Trial]:
    """The model's results at the traced sizes, the smallest ones, those on either side, and about twice those."""
    plan, tolerance = model.plan, 1e-3 if model._marker.dtype.itemsize >= 4 else 5e-2
    start = min((n for name, n in traced_at.items() if name not in (*fixed, *batch_axes(plan))), default=2)
    others = (1, 1, 0), (1, start - 1, 0), (2, start + 1, 2), (4, 2 * start + 5, 1)
    choices = [traced_at, *(sizes_near(plan, fixed, *other) for other in others)]
    for sizes in map(dict, dict.fromkeys(tuple(choice.items()) for choice in choices)):
        inputs = inputs_at(model, sizes)
        try:
            with _for_comparing(model.device):
                result = model(*inputs)
        except (RuntimeError, ValueError):  # the model does not take this size either
            continue
        yield Trial(sizes, inputs, as_list(result), tolerance)


def first_fault(run: Callable[..., Any], trials: Iterable[Trial]) -> tuple[dict[str, int], str] | None:
    """The first sizes at which `run` does not give the model's results, and what it does instead."""
    for sizes, inputs, wanted, tolerance in trials:
        try:
            with _for_comparing(inputs[0].device):
                given = as_list(run(*inputs))
        except Exception as error:
            return sizes, f"fails ({gist(error)})"
        if not all(_close(a.cpu(), b.cpu(), tolerance) for a, b in zip(given, wanted, strict=True)):
            return sizes, "gives other results"
    return None


def as_list(result: Any) -> list[torch.Tensor]:
    return list(result.values()) if isinstance(result, dict) else result if isinstance(result, list) else [result]


def _close(given: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    if given.shape != wanted.shape or not wanted.is_floating_point():
        return given.shape == wanted.shape and bool((given == wanted).all())
    finite = wanted.isfinite()
    given, wanted = given[finite].double(), wanted[finite].double()
    return bool((given - wanted).norm() <= tolerance * wanted.norm() + 1e-5 * wanted.numel() ** 0.5)


def gist(error: BaseException) -> str:
    """The first line of the innermost cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    return shorten(next(iter(str(error).strip().splitlines()), type(error).__name__), 240)

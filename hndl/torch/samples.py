"""Inputs at sizes that a model accepts, for tracing it and for checking what was traced."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..errors import HNDLError, did_you_mean
from ..plan import ResolvedPlan
from ..shapes.conditions import Conditions
from ..values import brief
from .model import Model
from .sizes import batch_axes, check_conditions, concrete, free_axes

# Odd sizes come first: a tracer may simplify what happens to divide evenly. Checkpoints often need the larger ones.
_STARTS = (13, 37, 64, 224, 16000)
_LARGEST = 2**26


def checked_sizes(plan: ResolvedPlan, sizes: Any) -> dict[str, int]:
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise HNDLError("E_ARGUMENT", f"sizes must be a mapping, not {brief(sizes)}", help='write sizes={"B": 1}')
    for name, size in sizes.items():
        if name not in free_axes(plan):
            remedy = did_you_mean(str(name), free_axes(plan), "free axes")
            raise HNDLError("E_ARGUMENT", f"the network has no free axis {name}", help=remedy)
        if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1:
            message = f"{name} must be a positive integer, not {brief(size)}"
            raise HNDLError("E_ARGUMENT", message, help=f'write sizes={{"{name}": 32}}')
    fixed = {name: int(size) for name, size in sizes.items()}
    check_conditions(plan, fixed, "E_CONSTRAINT")
    return fixed


def sizes_near(plan: ResolvedPlan, fixed: Mapping[str, int], batch: int, start: int, apart: int = 1) -> dict[str, int]:
    """Sizes for every free axis that meet the conditions. They differ where they may, so that none is mistaken."""
    conditions, batches, chosen = Conditions(plan.requirements), batch_axes(plan), dict(fixed)
    for position, name in enumerate(open_ := [name for name in free_axes(plan) if name not in fixed]):
        period = conditions.ranges[name].period if name in conditions.ranges else 1
        # Two periods at least, or an inner size might be 1, which PyTorch treats as a constant.
        wanted = batch if name in batches else start + period * (start > 1)
        chosen[name] = conditions.nearest(name, max(wanted, 2 * period * (wanted > 1)) + apart * position * period)
    if not all(c.holds(chosen) for c in plan.requirements if chosen.keys() >= set(c.names)):
        chosen |= next(reversed(conditions.alternatives(chosen, open_)), {})
    return chosen


def inputs_at(model: Model, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
    """Random inputs, which leave the random state alone. Integers and masks are 1, then 0 towards a row's end."""
    plan, generator, inputs = model.plan, torch.Generator().manual_seed(0), []
    masks = {node.inputs.get("mask") for node in plan.nodes}
    for port in plan.inputs:
        shape, dtype = concrete(port.shape, sizes) or (), getattr(torch, port.dtype or "")
        if dtype.is_floating_point and port.ref not in masks:
            values = torch.randn(shape, generator=generator, device="cpu")
        else:
            lengths = torch.randint(1, shape[-1] + 1, (*shape[:-1], 1), generator=generator, device="cpu")
            values = torch.arange(shape[-1], device="cpu") < lengths
        inputs.append(values.to(model.device, model._marker.dtype if port.dtype == plan.dtype else dtype))
    return tuple(inputs)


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
            with torch.no_grad():
                model(*inputs_at(model, sizes))
        except (HNDLError, RuntimeError) as error:
            failures.append(error)
        else:
            found = True
            yield sizes
    if not found:
        raise failures[0]

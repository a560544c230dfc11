"""`plan.memory()`: estimate a step of the model that a plan would be built into."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

import torch

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..text import listing
from ..tracing.meta import CPU, META
from ..tracing.simulation import Simulation
from .building import build
from .costs import checked_sizes
from .memory_use.estimate import Memory, Steps, estimate
from .memory_use.settings import AutocastArgument, OptimizerArgument, Settings, read_settings
from .memory_use.step import Subject, Usage, simulate_step
from .model import Model, input_dtype
from .runtime.free_axes import batch_axes, broken_conditions, check_conditions, concrete, typical_sizes
from .runtime.recompute import Recompute
from .state.devices import DeviceLike
from .traces.memory import SimulatedCopy


def memory_of_plan(
    plan: ResolvedPlan,
    given: Mapping[str, object],
    *,
    optimizer: OptimizerArgument,
    autocast: AutocastArgument,
    recompute: Recompute,
    device: DeviceLike,
) -> Memory:
    """What `ResolvedPlan.memory` gives."""
    settings = read_settings(optimizer, autocast, device, recomputes=bool(recompute), usual=torch.empty(0).device)
    sizes = all_sizes(plan, given)
    model = build(plan, META, initialization_seed=0, recompute=recompute)
    return memory_of_model(model, sizes, settings, given)


def memory_of_model(model: Model, sizes: Mapping[str, int], settings: Settings, given: Collection[str]) -> Memory:
    """Estimate a step of a model as it is now. `sizes` has every free axis."""
    plan = model.plan

    def usage(sizes: Mapping[str, int]) -> Usage:
        return simulate_step(functools.partial(_subject, model, sizes), settings)

    def allows(sizes: Mapping[str, int]) -> bool:
        return not broken_conditions(plan, sizes)

    batch = next(iter(batch_axes(plan)), None)
    return estimate(Steps(usage, batch, allows), sizes, settings, given)


def all_sizes(plan: ResolvedPlan, given: Mapping[str, object]) -> dict[str, int]:
    """Check the sizes. One that is not given is never guessed, as memory may grow with its square."""
    sizes = checked_sizes(plan, given)
    typical = typical_sizes(plan)
    if missing := [name for name in typical if name not in sizes]:
        example = ", ".join(f"{name}={size}" for name, size in (typical | sizes).items())
        message = f"the memory depends on {listing(missing)}"
        raise HNDLError("E_ARGUMENT", message, help=f"give each free axis a size, as in memory({example})")
    check_conditions(plan, sizes, "E_CONSTRAINT")
    return sizes


def _subject(model: Model, sizes: Mapping[str, int], simulation: Simulation) -> Subject:
    inputs = []
    for port in model.plan.inputs:
        shape = concrete(port.shape, sizes) or ()
        dtype = input_dtype(model, port)
        # Ones are a mask that hides nothing, and ids that are in every table.
        inputs.append(simulation.input(shape, dtype, functools.partial(torch.ones, shape, dtype=dtype, device=CPU)))
    return Subject(SimulatedCopy(model, simulation).module, inputs, {})

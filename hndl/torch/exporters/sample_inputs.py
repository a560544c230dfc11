"""Inputs at sizes that a model accepts, for tracing it and for checking what was traced."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping

import torch

from ...errors import HNDLError
from ...isolation.precision import full_precision
from ...isolation.randomness import own_randomness
from ...plan import ResolvedPlan
from ...plan.to_graph import padding_ports
from ...shapes.conditions import Conditions
from ...solver import Port
from ...values import FLOAT_DTYPES, brief
from ..model import Model, input_dtype
from ..runtime.free_axes import batch_axes, broken_conditions, check_conditions, concrete, free_axes, given_size

# Odd sizes come first: a tracer may simplify what happens to divide evenly. Checkpoints often need the larger ones.
_STARTS = (13, 37, 64, 224, 16000)
_MOST_ELEMENTS = 2**26


def checked_sizes(plan: ResolvedPlan, sizes: object) -> dict[str, int]:
    """Check an exporter's `sizes` argument."""
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise HNDLError("E_ARGUMENT", f"sizes must be a mapping, not {brief(sizes)}", help='write sizes={"B": 1}')
    fixed = {name: given_size(plan, name, size, f'sizes={{"{name}": 32}}') for name, size in sizes.items()}
    check_conditions(plan, fixed, "E_CONSTRAINT")
    return fixed


def sizes_near(
    plan: ResolvedPlan, fixed: Mapping[str, int], *, batch: int, start: int, apart: int = 1
) -> dict[str, int]:
    """Sizes for every free axis that meet the conditions.

    Args:
        plan: The network.
        fixed: The sizes that are already chosen.
        batch: The size wanted for the batch.
        start: The size wanted for the first of the other axes.
        apart: How many steps each further axis is from the last, so that a tracer does not take two for the same.
    """
    conditions = Conditions(plan.requirements)
    unchosen = [name for name in free_axes(plan) if name not in fixed]
    batches = [name for name in unchosen if name in batch_axes(plan)]
    others = [name for name in unchosen if name not in batches]
    sizes = dict(fixed)
    for wanted, names in ((batch, batches), (start, others)):
        for position, name in enumerate(names):
            period = conditions.ranges[name].period if name in conditions.ranges else 1
            least = 2 * period if wanted > 1 else 1  # or an inner size might be 1, which PyTorch takes for a constant
            sizes[name] = conditions.nearest(name, max(wanted, least) + apart * position * period)
    if broken_conditions(plan, sizes) and (alternatives := conditions.alternatives(sizes, unchosen)):
        sizes |= alternatives[-1]
    return sizes


def random_inputs(
    plan: ResolvedPlan, sizes: Mapping[str, int], generator: torch.Generator | None = None
) -> Iterator[tuple[Port, torch.Tensor]]:
    """Values on the CPU, yet to be cast. Integers and masks are 1, then 0 towards a row's end."""
    masks = {node.inputs.get(port) for node in plan.nodes for port in padding_ports(node, plan.registry)}
    for port in plan.inputs:
        shape = concrete(port.shape, sizes) or ()
        if port.dtype in FLOAT_DTYPES and port.ref not in masks:
            yield port, torch.randn(shape, generator=generator, device="cpu")
        else:
            lengths = torch.randint(1, shape[-1] + 1, (*shape[:-1], 1), generator=generator, device="cpu")
            yield port, torch.arange(shape[-1], device="cpu") < lengths


def inputs_at(model: Model, sizes: Mapping[str, int]) -> tuple[torch.Tensor, ...]:
    """Random inputs for the model as it is now, which leave the random state alone."""
    drawn = random_inputs(model.plan, sizes, torch.Generator().manual_seed(0))
    return tuple(values.to(model.device, input_dtype(model, port)) for port, values in drawn)


@contextlib.contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """Run a model for a comparison. A GPU's TF32 is off by several times the tolerance, so it is switched off."""
    with torch.no_grad(), full_precision(device), own_randomness():
        yield


def working_sizes(model: Model, fixed: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Ever larger sizes at which the model runs. Conditions do not tell all: a probed node may still refuse one."""
    failures = []
    found = False
    for start in _STARTS:
        sizes = sizes_near(model.plan, fixed, batch=3, start=start)
        largest = max(math.prod(concrete(port.shape, sizes) or ()) for port in model.plan.inputs)
        if start > _STARTS[0] and largest > _MOST_ELEMENTS:
            break
        try:
            with exactly(model.device):
                model(*inputs_at(model, sizes))
        except (HNDLError, RuntimeError) as error:
            failures.append(error)
        else:
            found = True
            yield sizes
    if not found:
        raise failures[0]

"""Keep the buffers that a constructor computes, such as a rotary table, through `Module.to_empty`.

No state dict holds them, so loading one afterwards would leave them as uninitialized memory.
"""

from __future__ import annotations

import torch
from torch import nn

from ...isolation.randomness import seeded
from ...plan import ResolvedPlan
from ...plan.to_graph import operator_of
from ...solver import Node
from .construct import cast, construct
from .slots import DERIVED, Slot, slots_of


def derived_buffers(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: slot.tensor for name, slot in slots_of(module).items() if slot.kind == DERIVED}


def restore_derived_buffers(module: nn.Module, before: dict[str, torch.Tensor], node: Node, plan: ResolvedPlan) -> None:
    """Copy the values from `before` back. Those that were on the meta device come from a newly constructed module."""
    slots = slots_of(module)
    fresh: dict[str, Slot] | None = None
    for name, values in before.items():
        buffer = slots[name].tensor
        if buffer.is_meta or buffer.numel() == 0:
            continue
        if values.is_meta and fresh is None:
            fresh = slots_of(_constructed(node, plan, buffer.device))
        if fresh and name in fresh:
            values = fresh[name].tensor
        buffer.copy_(values)


def _constructed(node: Node, plan: ResolvedPlan, device: torch.device) -> nn.Module:
    operator = operator_of(node, plan.registry)
    with seeded(0):  # its weights are thrown away, so it must not move the caller's random state
        module = construct(node, operator, device, plan.dtype, plan.registry)
    cast(module, operator, plan.dtype)
    return module

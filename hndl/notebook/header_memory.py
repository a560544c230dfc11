"""Answer the memory control in an output's header. extension/src/viewer/memory.ts is the other half."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import HNDLError
from ..plan import Analysis, ResolvedPlan
from ..render.shown import shown_as
from ..torch import Memory, Model, Trace
from ..torch.memory_use.settings import read_settings
from ..torch.plan_memory import all_sizes, memory_of_model
from ..torch.runtime.free_axes import batch_axes, format_sizes, typical_sizes
from ..torch.traces.trace import batch_of

_PARTS = ("peak", "weights", "gradients", "optimizer", "activations")
_GONE = "The kernel does not have this network. Run the cell again; if it calls your own layers, give it a name."


def answer_memory(request: Mapping[str, Any]) -> dict[str, Any]:
    """The estimate for the output that `request["network"]` is, or a `problem` to show in its place."""
    shown = shown_as(request["network"])
    if isinstance(shown, Analysis):
        shown = shown.plan
    if not isinstance(shown, ResolvedPlan | Model | Trace):
        return {"problem": _GONE}
    try:
        memory = _estimate(shown, request)
    except HNDLError as error:
        first = error.diagnostics[0]
        return {"problem": "; ".join([f"{first.code}: {first.message}", *first.notes, *first.remedies])}
    figures = {part: getattr(memory, part) for part in _PARTS}
    return {"estimate": {**figures, "sizes": format_sizes(memory.sizes), "device": memory.device}}


def _estimate(shown: ResolvedPlan | Model | Trace, request: Mapping[str, Any]) -> Memory:
    """The other free axes have the sizes that the table's figures are for."""
    optimizer = request["optimizer"]
    autocast = request["autocast"]
    device = request["device"]
    if isinstance(shown, Trace):
        batch = batch_of(shown)
        return shown.memory(optimizer, autocast, False, device, **({batch: request["batch"]} if batch else {}))
    plan = shown.plan if isinstance(shown, Model) else shown
    sizes = typical_sizes(plan) | dict.fromkeys(batch_axes(plan), request["batch"])
    if not isinstance(shown, Model):
        return plan.memory(optimizer, autocast, False, device, **sizes)
    settings = read_settings(optimizer, autocast, device, recomputes=bool(shown._recomputed), usual=shown.device)
    return memory_of_model(shown, all_sizes(plan, sizes), settings, given=sizes)

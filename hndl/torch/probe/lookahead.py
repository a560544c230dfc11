"""Find out whether a model that is trained to predict the next token can see it."""

from __future__ import annotations

import torch

from ...description import NodeInfo
from .hooks import by_id, node_hooks
from .loss_trace import LossCall
from .measures import norm
from .subject import Subject
from .wiring import Wiring

_FEWEST_LABELS = 12
"""With fewer, labels can match the ids by chance."""


def labels_repeat(ids: torch.Tensor, use: LossCall, shift: int) -> bool:
    """Whether the labels are the input's own ids, `shift` places further on."""
    labels = use.labels
    if labels is None or use.target is None or ids.dim() != 2 or ids.is_floating_point():
        return False
    if len(labels) < _FEWEST_LABELS or len(labels.unique()) < 3 or use.target.numel() % len(ids):
        return False
    rows = use.target.reshape(len(ids), -1).to(ids.device)
    later = ids[:, shift:]
    if rows.shape[1] not in (ids.shape[1], later.shape[1]):
        return False
    rows = rows[:, : later.shape[1]]
    return bool(((rows == later) | (rows == use.ignore_index)).all())


def first_to_look_ahead(
    twin: Subject, graph: Wiring, inputs: dict[str, torch.Tensor], uses: list[LossCall]
) -> str | None:
    """Change every token but the first, and return the first reading whose first position changes with them."""
    for name, ids in inputs.items():
        for use in uses:
            if labels_repeat(ids, use, shift=1):
                others = ids.clone()
                others[:, 1:] = ids[:, 1:].flatten().roll(1).view(len(ids), -1)
                twin.module.eval()  # dropout would change every position
                before = _first_positions(twin, inputs, ids.shape[1])
                after = _first_positions(twin, {**inputs, name: others}, ids.shape[1])
                changed = [at for at in before if _differ(before[at], after[at])]
                if any(graph.outputs[output] in changed for output in use.origin.outputs):
                    return changed[0]
                return None
    return None


def _first_positions(subject: Subject, inputs: dict[str, torch.Tensor], length: int) -> dict[str, torch.Tensor]:
    found = {}

    def after(node: NodeInfo, result: object) -> None:
        for (at, tensor), described in zip(by_id(node, result).items(), node.outputs):
            axes = [axis for axis in range(1, tensor.dim()) if tensor.shape[axis] == length]
            if len(axes) > 1 and described.shape:  # the width happens to equal the length, which is a free axis
                axes = [axis for axis in axes if isinstance(described.shape[axis], str)]
            if len(axes) == 1 and tensor.is_floating_point():
                found[at] = tensor.select(axes[0], 0).clone()

    with torch.no_grad(), node_hooks(subject, after):
        subject.module(**inputs)
    return found


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    rounding = max(1e-4, 4 * torch.finfo(first.dtype).eps)
    return norm(first - second) > rounding * norm(first)

"""Follow a projection's result through reshapes and slices, to learn which rows of its weight each piece comes from.

That is how a fused projection is split, whether its rows are stacked or interleaved by head.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from ...tracing.meta import CPU
from .uses import Labels, Use
from .words import ATTENTION_ROLES

ACTIVATIONS = {
    *("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus", "hardswish"),
    *("sigmoid", "tanh", "hardtanh", "hardsigmoid", "erf", "exp"),
}
_RESHAPES = ("view", "unsafe_view")
_COPIES = ("clone", "to_copy")


class Origin(NamedTuple):
    """The projection that an activation comes from, with no other one in between."""

    use: Use
    labels: tuple[Labels, ...]
    shape: tuple[int, ...] | None
    """The activation's, for as long as the labels line up with it element for element."""
    is_activated: bool = False
    passed: frozenset[Use] = frozenset()
    """The norms and scales that it has gone through."""


def projected(use: Use, output: torch.Tensor, axis: int, first_row: int) -> Origin:
    shape = tuple(output.shape)

    def labels() -> torch.Tensor:
        rows = torch.arange(first_row, first_row + shape[axis], dtype=torch.int32, device=CPU)
        sizes = [1] * len(shape)
        sizes[axis] = -1
        return rows.view(sizes).expand(shape)

    return Origin(use, (labels,), shape)


def followed(origin: Origin, func: OpOverload, args: Sequence[Any], output: torch.Tensor, index: int) -> Origin:
    """The origin of an operation's output number `index`. The labels are worked out only if someone asks."""
    if origin.shape is None:
        return origin
    name = func.overloadpacket.__name__.strip("_")
    shape = tuple(output.shape)
    if torch.Tag.pointwise in func.tags or name in _COPIES:
        return origin if shape == origin.shape else origin._replace(shape=None)
    is_view = func.is_view or name in _RESHAPES or name.startswith("unsafe_split")
    if not is_view or name == "as_strided":  # the labels do not have the activation's strides
        return origin._replace(shape=None)
    [before] = origin.labels
    arguments = args[1:]

    def labels() -> torch.Tensor:
        if name in _RESHAPES:
            return before().reshape(shape)
        result = func(before(), *arguments)
        return result if isinstance(result, torch.Tensor) else result[index]

    origin.use.is_cut |= output.numel() < args[0].numel()
    return origin._replace(labels=(labels,), shape=shape)


def give_role(origin: Origin | None, role: str, head_width: int | None = None) -> None:
    if origin is None:
        return
    origin.use.roles.setdefault(role, list(origin.labels))
    if head_width:
        origin.use.settings["head width"] = head_width
    if role in ATTENTION_ROLES:
        for norm in origin.passed:
            if not norm.is_added:
                norm.roles.setdefault(role, [])
                # Or the queries' norm would follow the keys too where they are fused, but not where they are apart.
                norm.after = origin.use.after

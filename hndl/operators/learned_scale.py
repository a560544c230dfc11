from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import chosen_axis, fixed_axis


def _relation(s: NodeView) -> None:
    if s.args["per_channel"] and (axis := chosen_axis(s, "x", "axis")):
        remedy = f"per_channel takes axis {axis} for the channels: choose another with axis=, or fix its size"
        fixed_axis(s, "x", axis, "gamma", remedy)


def _validate(args: Mapping[str, Any]) -> None:
    if args["axis"] != 1 and not args["per_channel"]:
        raise ValueError("axis has no effect on a single number; add per_channel=True, or remove it")


def _reference(module: LearnedScale) -> Callable[..., torch.Tensor]:
    axis = module.axis
    return lambda x: (x.movedim(axis, -1) @ module.gamma.expand(x.shape[axis]).diag()).movedim(-1, axis)


@operator(
    "learned_scale",
    summary="Multiply by one learned number, or by one for each channel.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="With `per_channel`, the size of `axis` is fixed.",
    validate=_validate,
    args={
        "init_value": Arg(
            float,
            0.0,
            min=-1e4,
            max=1e4,
            positional=False,
            known_as=("init_values",),
            help="The first value of `gamma`.",
        ),
        "per_channel": Arg(bool, False, positional=False, help="Learn a number for each channel."),
        "axis": Arg(int, 1, positional=False, known_as=("dim",), help="The channels' axis; -1 is a token's features."),
    },
    examples=[
        Example(
            "linear(32); relu(); linear()\nadd(x, learned_scale())", ("B", 8), note="The block starts as the identity."
        ),
        Example("learned_scale(per_channel=True, init_value=0.1)", ("B", 4, "H", "W"), note="ConvNeXt's layer scale."),
        Example("learned_scale(per_channel=True, axis=-1, init_value=0.1)", ("B", "T", 8), note="The same on tokens."),
    ],
    category="core",
    capabilities=STANDARD,
    reference=_reference,
    hints={
        "ReZero": "write add(skip, learned_scale()): learned_scale is the gate alone, without the sum",
    },
)
class LearnedScale(nn.Module):
    """`out = gamma * x`, with `gamma` of shape `[1]`, or `[C]` along `axis` with `per_channel`. It starts at 0 by
    default, which switches a branch off.
    """

    def __init__(self, init_value: float, per_channel: bool, *, axis: int = 1, input_shapes: Mapping[str, Any]) -> None:
        super().__init__()
        self.axis = axis
        shape = input_shapes["x"]
        self.gamma = nn.Parameter(torch.full((shape[axis] if per_channel else 1,), init_value))
        later_axes = len(shape) - 1 - axis % len(shape) if per_channel else 0
        self.spread = [-1] + [1] * later_axes  # the shape in which gamma broadcasts along its axis

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gamma.view(self.spread) * x

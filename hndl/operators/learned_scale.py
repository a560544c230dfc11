from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import fixed_axis


def _relation(s: NodeView) -> None:
    if s.args["per_channel"]:
        fixed_axis(s, "x", 1, "gamma", "per_channel takes axis 1 for the channels: move them there, or fix its size")


def _reference(module: LearnedScale) -> Callable[..., torch.Tensor]:
    return lambda x: (x.movedim(1, -1) @ module.gamma.expand(x.shape[1]).diag()).movedim(-1, 1)


@operator(
    "learned_scale",
    summary="Multiply by one learned number, or by one for each channel.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="With `per_channel`, axis 1 is a fixed size.",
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
        "per_channel": Arg(bool, False, positional=False, help="Learn a number for each channel, which is axis 1."),
    },
    examples=[
        Example(
            "linear(32); relu(); linear()\nadd(x, learned_scale())", ("B", 8), note="The block starts as the identity."
        ),
        Example("learned_scale(per_channel=True, init_value=0.1)", ("B", 4, "H", "W"), note="ConvNeXt's layer scale."),
    ],
    category="core",
    capabilities=STANDARD,
    reference=_reference,
    hints={
        "ReZero": "write add(skip, learned_scale()): learned_scale is the gate alone, without the sum",
    },
)
class LearnedScale(nn.Module):
    """`out = gamma * x`, with `gamma` of shape `[1]`, or `[C]` along axis 1 with `per_channel`. It starts at 0 by
    default, which switches a branch off.
    """

    def __init__(self, init_value: float, per_channel: bool, *, input_shapes: Mapping[str, Any]) -> None:
        super().__init__()
        shape = input_shapes["x"]
        self.gamma = nn.Parameter(torch.full((shape[1] if per_channel else 1,), init_value))
        later_axes = len(shape) - 2 if per_channel else 0
        self.spread = [-1] + [1] * later_axes  # the shape in which gamma broadcasts along axis 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gamma.view(self.spread) * x

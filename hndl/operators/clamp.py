from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._numbers import must_fit

_FLOAT16_MAX = torch.finfo(torch.float16).max


def _validate(args: Mapping[str, Any]) -> None:
    if args["min"] > args["max"]:
        raise ValueError(
            f"min={args['min']:g} is above max={args['max']:g}; write clamp({args['max']:g}, {args['min']:g})"
        )


def _relation(s: NodeView) -> None:
    if s.args["min"] > 0:
        must_fit(s, "min")
    if s.args["max"] < 0:
        must_fit(s, "max")


@operator(
    "clamp",
    summary="Keep each value within two bounds.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="The dtype must hold some value within the bounds.",
    args={
        "min": Arg(float, known_as=("min_val", "min_value"), help="The lowest value of the output."),
        "max": Arg(float, known_as=("max_val", "max_value"), help="The highest value of the output."),
    },
    validate=_validate,
    examples=[
        Example("linear(16)\nclamp(0, 6)", ("B", 8), note="PyTorch's ReLU6."),
        Example("clamp(-0.5, 1e9)", ("B", 8), note="A very large bound leaves one side open."),
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: (
        lambda x: torch.where(x < module.min, module.min, torch.where(x > module.max, module.max, x))
    ),
    known_as=("clip",),
    hints={"Hardtanh": "write clamp(-1, 1)"},
)
class Clamp(nn.Module):
    """`out = min(max(x, min), max)`. A bound beyond the range of the dtype leaves that side open."""

    def __init__(self, min: float, max: float) -> None:
        super().__init__()
        self.min = min
        self.max = max

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.min >= -_FLOAT16_MAX and self.max <= _FLOAT16_MAX:
            return x.clamp(self.min, self.max)
        # PyTorch refuses a number that the dtype cannot hold, but in a product it overflows to infinity.
        one = x.new_ones(())
        return x.clamp(one * self.min, one * self.max)

    def extra_repr(self) -> str:
        return f"{self.min}, {self.max}"

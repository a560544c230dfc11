from __future__ import annotations

import math

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "exp",
    identity="hndl.exp",
    summary="Raise e to the power of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(4)\nexp()", ("B", 8), note="A positive scale, from its logarithm.")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: math.e**x,
    known_as=("exponential",),
)
class Exp(nn.Module):
    """`out = e**x`. It overflows to infinity above about 88 in float32 and bfloat16, and above 11 in float16."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.exp(x)

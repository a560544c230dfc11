from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "cos",
    identity="hndl.cos",
    summary="Take the cosine of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("concat(sin(x), cos(x))", ("B", 3), note="Angles as points on a circle.")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.exp(1j * x).real,
)
class Cos(nn.Module):
    """`out = cos(x)`, with `x` in radians."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cos(x)

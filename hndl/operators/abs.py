from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "abs",
    identity="hndl.abs",
    summary="Drop the sign of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example("abs(sub(u, v))\nlinear(1)", {"u": ("B", 8), "v": ("B", 8)}, note="The head of a Siamese network.")
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x * x.sign(),
    known_as=("absolute", "fabs"),
)
class Abs(nn.Module):
    """`out = |x|`. The gradient at 0 is 0."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.abs(x)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._elementwise import same_shape_advice


@operator(
    "sub",
    summary="Subtract one tensor from another of the same shape.",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[Example("linear(32); relu()\nsub(x, linear())", ("B", 8), note="Take a predicted noise away.")],
    category="arithmetic",
    capabilities=STANDARD,
    advice=same_shape_advice("broadcast_add(a, scale(b, -1))"),
    reference=lambda module: lambda a, b: torch.stack([a, -b]).sum(0),
    known_as=("Subtract", "minus"),
)
class Sub(nn.Module):
    """`out = a - b`. Nothing is broadcast."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a - b

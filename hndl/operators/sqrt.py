from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "sqrt",
    identity="hndl.sqrt",
    summary="Take the square root of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("softplus()\nsqrt()", ("B", 8), note="A deviation, from a variance that is kept positive.")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: (x.log() / 2).exp(),
)
class Sqrt(nn.Module):
    """`out = x**0.5`. As in PyTorch, a negative value gives NaN, and the gradient at 0 is infinite."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.sqrt(x)

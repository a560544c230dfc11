from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "rsqrt",
    identity="hndl.rsqrt",
    summary="Take one over the square root of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "broadcast_mul(x, rsqrt(var(-1, keepdim=True)))", ("B", "T", 8), note="Give each token a variance of 1."
        )
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: (-x.log() / 2).exp(),
)
class Rsqrt(nn.Module):
    """`out = 1 / sqrt(x)`. As in PyTorch, 0 gives infinity and a negative value gives NaN."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.rsqrt(x)

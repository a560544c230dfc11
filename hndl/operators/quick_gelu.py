from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "quick_gelu",
    summary="Approximate gelu with a sigmoid, as CLIP does.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nquick_gelu()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x / (1 + torch.exp(-1.702 * x)),
    known_as=("QuickGELUActivation",),
)
class QuickGELU(nn.Module):
    """`out = x * sigmoid(1.702 * x)`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(1.702 * x)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "silu",
    summary="Multiply each value by its own sigmoid.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nsilu()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x / (1 + torch.exp(-x)),
    known_as=("swish",),
)
class SiLU(nn.SiLU):
    """`out = x * sigmoid(x)`, also called swish."""

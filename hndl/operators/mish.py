from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "mish",
    summary="Multiply each value by the tanh of its softplus.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nmish()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x * torch.tanh(torch.log1p(torch.exp(x))),
)
class Mish(nn.Mish):
    """`out = x * tanh(log(1 + exp(x)))`."""

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "tanh",
    summary="Squash each value into the range from -1 to 1.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\ntanh()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: 2 * torch.sigmoid(2 * x) - 1,
)
class Tanh(nn.Tanh):
    """`out = (exp(2x) - 1) / (exp(2x) + 1)`."""

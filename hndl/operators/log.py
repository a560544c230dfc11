from __future__ import annotations

import math

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "log",
    identity="hndl.log",
    summary="Take the natural logarithm of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("clamp(0.001, 1e9)\nlog()", ("B", 8, "T"), note="A log spectrogram, with a floor.")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.log2() * math.log(2),
    known_as=("ln",),
)
class Log(nn.Module):
    """`out = ln(x)`. As in PyTorch, 0 gives minus infinity and a negative value gives NaN.

    `clamp` keeps the input above 0. For the logarithm of a `softmax`, `log_softmax` is safer.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.log(x)

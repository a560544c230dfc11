from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "sin",
    identity="hndl.sin",
    summary="Take the sine of each value.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nscale(30)\nsin()", ("B", 2), note="The first layer of a SIREN.")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.exp(1j * x).imag,
    known_as=("sine",),
)
class Sin(nn.Module):
    """`out = sin(x)`, with `x` in radians."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.sin(x)

from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "relu",
    summary="Set negative values to zero.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nrelu()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x * (x > 0),
)
class ReLU(nn.ReLU):
    """`out = max(x, 0)`. It never works in place, so a skip connection keeps the values from before it."""

from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "relu6",
    identity="hndl.relu6",
    summary="Keep each value between 0 and 6, as MobileNetV2 does.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nrelu6()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.relu() - (x - 6).relu(),
)
class ReLU6(nn.ReLU6):
    """`out = min(max(x, 0), 6)`."""

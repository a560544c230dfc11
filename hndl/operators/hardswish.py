from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "hardswish",
    summary="Approximate silu with straight pieces, as MobileNetV3 does.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nhardswish()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x * (x + 3).clamp(0, 6) / 6,
    known_as=("hard_silu", "hswish"),
)
class Hardswish(nn.Hardswish):
    """`out = x * clamp(x + 3, 0, 6) / 6`."""

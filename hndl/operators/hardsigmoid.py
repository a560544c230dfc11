from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "hardsigmoid",
    identity="hndl.hardsigmoid",
    summary="Approximate sigmoid with straight pieces, as MobileNetV3 does.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nhardsigmoid()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: (x / 6 + 0.5).clamp(0, 1),
    known_as=("hsigmoid",),
)
class Hardsigmoid(nn.Hardsigmoid):
    """`out = clamp(x / 6 + 1 / 2, 0, 1)`, as in PyTorch and Keras 3. Keras 2 has a slope of 0.2 instead."""

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


@operator(
    "leaky_relu",
    summary="Keep positive values and shrink negative ones.",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "negative_slope": Arg(float, 0.01, min=-1e4, max=1e4, known_as=("alpha", "slope"), help="The slope below zero.")
    },
    examples=[Example("linear(16)\nleaky_relu(0.2)", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.where(x > 0, x, module.negative_slope * x),
    known_as=("LeakyReLU", "lrelu"),
)
class LeakyReLU(nn.LeakyReLU):
    """`out = x` where `x > 0`, and `negative_slope * x` elsewhere."""

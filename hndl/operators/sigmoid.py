from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "sigmoid",
    summary="Squash each value into the range from 0 to 1.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nsigmoid()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: 1 / (1 + torch.exp(-x)),
    known_as=("logistic", "expit"),
)
class Sigmoid(nn.Sigmoid):
    """`out = 1 / (1 + exp(-x))`. Leave it out before `BCEWithLogitsLoss`, which applies its own."""

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


@operator(
    "dropout",
    summary="Zero random values while training.",
    shape="x[B, ...] -> out[B, ...]",
    args={"p": Arg(float, 0.1, min=0, max=1, known_as=("rate", "prob"), help="The chance that a value is dropped.")},
    examples=[Example("linear(16)\ndropout(0.25)\nlinear(2)", ("B", 8))],
    category="regularization",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x * (torch.rand_like(x) >= module.p) / (1 - module.p) if module.training else x,
)
class Dropout(nn.Dropout):
    """In training, each value becomes 0 with probability `p`, and the others are divided by `1 - p`.

    In eval mode `out = x`. `drop_path` drops whole examples instead.
    """

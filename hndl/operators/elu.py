from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


@operator(
    "elu",
    summary="Keep positive values and bend negative ones towards a floor.",
    shape="x[B, ...] -> out[B, ...]",
    args={"alpha": Arg(float, 1.0, min=-1e4, max=1e4, help="Very negative inputs give minus this.")},
    examples=[Example("linear(16)\nelu(0.5)", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.clamp(min=0) + module.alpha * torch.expm1(x.clamp(max=0)),
)
class ELU(nn.ELU):
    """`out = x` where `x > 0`, and `alpha * (exp(x) - 1)` elsewhere."""

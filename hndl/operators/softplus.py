from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


@operator(
    "softplus",
    summary="Make each value positive with a smooth relu.",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "beta": Arg(float, 1.0, min=0, max=1e4, exclusive_min=True, help="Larger values come closer to relu."),
        "threshold": Arg(
            float,
            20.0,
            min=0,
            max=1e4,
            positional=False,
            help="Above this, `beta * x` counts as linear, so that exp cannot overflow.",
        ),
    },
    examples=[Example("linear(16)\nsoftplus(2.0)", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: (
        lambda x: torch.where(
            module.beta * x > module.threshold, x, torch.logaddexp(module.beta * x, torch.zeros_like(x)) / module.beta
        )
    ),
)
class Softplus(nn.Softplus):
    """`out = log(1 + exp(beta * x)) / beta`, and `out = x` where `beta * x > threshold`."""

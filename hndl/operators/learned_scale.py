from __future__ import annotations

import torch
from torch import nn

from ..operator import Arg, Example, operator


@operator(
    "learned_scale",
    summary="Multiply by one learned number.",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "init_value": Arg(
            float,
            0.0,
            min=-1e4,
            max=1e4,
            positional=False,
            known_as=("init_values",),
            help="The first value of `gamma`.",
        )
    },
    examples=[
        Example(
            "linear(32); relu(); linear()\nadd(x, learned_scale())", ("B", 8), note="The block starts as the identity."
        )
    ],
    category="arithmetic",
    reference=lambda module: lambda x: x.unsqueeze(-1) @ module.gamma,
    hints={
        "ReZero": ("write add(skip, learned_scale()): learned_scale is the gate alone, without the sum"),
    },
)
class LearnedScale(nn.Module):
    """`out = gamma * x`, with `gamma` of shape `[1]`. It starts at 0 by default, which switches a branch off."""

    def __init__(self, init_value: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((1,), init_value))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gamma * x

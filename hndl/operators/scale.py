from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator
from ._numbers import LARGEST


@operator(
    "scale",
    summary="Multiply by a fixed number.",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "factor": Arg(float, min=-LARGEST, max=LARGEST, known_as=("scale", "value"), help="The number to multiply by.")
    },
    examples=[Example("embedding(100, 16)\nscale(16 ** 0.5)", ("B", "T"), input_dtype="int64")],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.full_like(x, module.factor) * x,
    known_as=("Rescaling",),
)
class Scale(nn.Module):
    """`out = factor * x`. `learned_scale` trains the factor."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.factor

    def extra_repr(self) -> str:
        return str(self.factor)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._elementwise import same_shape_advice


@operator(
    "mul",
    summary="Multiply two tensors of the same shape, value by value.",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[Example("mul(linear(x, 16), sigmoid(linear(x)))", ("B", 8), note="A gate; the join fixes its width.")],
    category="arithmetic",
    capabilities=STANDARD,
    advice=same_shape_advice("broadcast_mul"),
    reference=lambda module: lambda a, b: torch.stack([a, b]).prod(0),
    known_as=("Multiply", "times", "hadamard"),
)
class Mul(nn.Module):
    """`out = a * b`. Nothing is broadcast; `broadcast_mul` does that, and `scale` multiplies by a number."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a * b

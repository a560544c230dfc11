from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._elementwise import same_shape_advice


@operator(
    "add",
    summary="Add two tensors of the same shape.",
    shape="a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[
        Example("h = linear(24)\nlinear(96); relu()\nadd(h, linear())", ("B", 8), note="The join fixes the last width.")
    ],
    category="arithmetic",
    capabilities=STANDARD,
    advice=same_shape_advice("broadcast_add"),
    reference=lambda module: lambda a, b: torch.stack([a, b]).sum(0),
    known_as=("residual", "skip", "plus"),
)
class Add(nn.Module):
    """`out = a + b`. Nothing is broadcast; `broadcast_add` does that."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b

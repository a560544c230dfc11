from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._elementwise import broadcast, broadcast_advice


@operator(
    "broadcast_add",
    summary="Add two tensors, stretching axes of size 1.",
    shape="a, b -> out",
    relation=broadcast,
    shape_text="The ranks are equal. On each axis the sizes are equal, or one is 1 and `out` has the other.",
    batch="relation",
    examples=[
        Example(
            "broadcast_add(x, reshape(linear(style, 8), 8, 1, 1))",
            {"x": ("B", 8, "H", "W"), "style": ("B", 4)},
            note="One shift for each channel.",
        )
    ],
    category="arithmetic",
    capabilities=STANDARD,
    advice=broadcast_advice,
    reference=lambda module: lambda a, b: torch.stack(torch.broadcast_tensors(a, b)).sum(0),
)
class BroadcastAdd(nn.Module):
    """`out = a + b`, where an axis of size 1 is repeated to match the other tensor.

    Unlike in PyTorch, missing axes are never added, and a free axis never stretches, even when it happens to be 1. An
    omitted size opposite a larger one is not inferred, since both it and 1 would fit.
    """

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b

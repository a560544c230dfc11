from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._arithmetic import RULE, advice, of_two_tensors


@operator(
    "maximum",
    identity="hndl.maximum",
    summary="Take the larger of two tensors' values.",
    shape="a:any, b:any -> out:any",
    relation=of_two_tensors,
    shape_text=RULE,
    batch="relation",
    examples=[Example("maximum(linear(x, 16), linear(x))", ("B", 8), note="The second width is inferred.")],
    category="arithmetic",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda a, b: torch.where(a > b, a, b),
    hints={"*": "for a number, write clamp(number, 1e9)"},
)
class Maximum(nn.Module):
    """`out = torch.maximum(a, b)`, value by value. `clamp(0, 1e9)` does the same with a number."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.maximum(a, b)

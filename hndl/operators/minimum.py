from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._arithmetic import RULE, advice, of_two_tensors


@operator(
    "minimum",
    identity="hndl.minimum",
    summary="Take the smaller of two tensors' values.",
    shape="a:any, b:any -> out:any",
    relation=of_two_tensors,
    shape_text=RULE,
    batch="relation",
    examples=[Example("minimum(linear(x, 16), linear(x))", ("B", 8), note="The second width is inferred.")],
    category="arithmetic",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda a, b: torch.where(a < b, a, b),
    hints={"*": "for a number, write clamp(-1e9, number)"},
)
class Minimum(nn.Module):
    """`out = torch.minimum(a, b)`, value by value. `clamp(-1e9, 0)` does the same with a number."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.minimum(a, b)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._new_axes import chosen_axes, ranks_apart, same_without


def _relation(s: NodeView) -> None:
    if rank := ranks_apart(s, "x", "out", 1):
        (axis,) = chosen_axes(s, "dim", rank, "the result")
        s.axis("out", axis, 1, rule="a new axis")
        same_without(s, "x", "out", [axis])


@operator(
    "unsqueeze",
    identity="hndl.unsqueeze",
    summary="Add an axis of size 1.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="`out` has the axes of `x`, and a 1 at `dim`.",
    args={"dim": Arg(int, known_as=("axis",), help="The new axis's place; never before the batch.")},
    examples=[
        Example("unsqueeze(1)\nconv(4, 3)", ("B", "H", "W"), note="A greyscale image gets its channel axis."),
        Example("unsqueeze(-1)\nlinear(8)", ("B",), note="One number for each example becomes one feature."),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x[None].movedim(0, module.dim),
    known_as=("expand_dims",),
)
class Unsqueeze(nn.Module):
    """`out = x.unsqueeze(dim)`. A negative `dim` counts from the end of the result, so -1 adds a last axis."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.unsqueeze(self.dim)

    def extra_repr(self) -> str:
        return str(self.dim)

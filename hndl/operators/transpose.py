from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import chosen_axis, same_rank


def _relation(s: NodeView) -> None:
    rank = same_rank(s, "x", "out")
    first = chosen_axis(s, "x", "dim0")
    second = chosen_axis(s, "x", "dim1")
    if rank and first and second:
        for axis in range(1, rank):
            s.same("x", axis, "out", {first: second, second: first}.get(axis, axis))


@operator(
    "transpose",
    summary="Swap two axes.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="The sizes of `dim0` and `dim1` change places.",
    args={
        "dim0": Arg(int, known_as=("axis0",), help="One axis; never the batch."),
        "dim1": Arg(int, known_as=("axis1",), help="The other axis; never the batch."),
    },
    examples=[Example("transpose(1, 2)\nlinear(16)", ("B", 4, "L"), note="A signal `[B, C, L]` becomes a sequence.")],
    category="shape",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.movedim((module.dim0, module.dim1), (module.dim1, module.dim0)),
    known_as=("swapaxes", "swapdims"),
)
class Transpose(nn.Module):
    """`out = x.transpose(dim0, dim1)`. The batch is axis 0 and cannot move; negative axes count from the end."""

    def __init__(self, dim0: int, dim1: int) -> None:
        super().__init__()
        self.dim0 = dim0
        self.dim1 = dim1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.transpose(self.dim0, self.dim1)

    def extra_repr(self) -> str:
        return f"{self.dim0}, {self.dim1}"

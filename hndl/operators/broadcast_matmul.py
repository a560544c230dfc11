from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from ..operator import STANDARD, Advice, Example, NodeView, operator
from ._arithmetic import advice, one_dtype, stretch_or_equal
from .matmul import transpose_advice


def _relation(s: NodeView) -> None:
    if any(s.rank(port) in (1, 2) for port in ("a", "b", "out")):
        message = f"@ needs a matrix in each example, but gets {s.show('a')} and {s.show('b')}"
        s.error("E_CONSTRAINT", message, help="for the dot product of two vectors, write sum(a * b, -1)")
    stretch_or_equal(s, skipped=2)
    if s.rank("a"):
        columns = s.axis("a", -1)
        rows = s.axis("b", -2)
        message = f"@ cannot multiply {s.show('a')} by {s.show('b')}: it has {columns} columns for {rows} rows"
        s.require(columns, "==", rows, message, because=[("a", -1), ("b", -2)])
        s.same("a", -1, "b", -2)
        s.same("a", -2, "out", -2)
        s.same("b", -1, "out", -1)
    one_dtype(s, takes_integers=False)


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from transpose_advice(s)
    yield from (item for item in advice(s) if item.insert.startswith(("cast", "unsqueeze")))


@operator(
    "broadcast_matmul",
    identity="hndl.broadcast_matmul",
    summary="Multiply matrices, stretching the axes before them: what `@` stands for.",
    shape="a:any, b:any -> out:any",
    relation=_relation,
    shape_text="`[B, ..., N, K]` and `[B, ..., K, M]` give `[B, ..., N, M]`. In `...`, a size of 1 stretches.",
    batch="relation",
    examples=[
        Example(
            "scores = linear(x, 8) @ transpose(linear(x), 1, 2)\nsoftmax(scores / sqrt(8)) @ x",
            ("B", "T", 16),
            note="Attention by hand; the width of the keys is inferred.",
        ),
        Example("q @ k", {"q": ("B", 4, "T", 8), "k": ("B", 1, 8, "T")}, note="Four heads share their keys."),
    ],
    category="arithmetic",
    capabilities=replace(STANDARD, symbol="@"),
    advice=_advice,
    reference=lambda module: lambda a, b: (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2),
)
class BroadcastMatMul(nn.Module):
    """`out = a @ b` over the last two axes. Both tensors have the same number of axes, which is at least 3."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b

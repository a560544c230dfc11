from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Example, NodeView, operator
from ..shapes import same


def transpose_advice(s: NodeView) -> Iterator[Advice]:
    a = s.shape("a") or ()
    b = s.shape("b") or ()
    are_matrices = len(a) == len(b) > 2 and a[-1] is not None
    if s.failed and are_matrices and same(a[-1], b[-1]) and not same(a[-1], b[-2]):
        text = "to multiply rows with rows, swap the last two axes of the second tensor with transpose(-2, -1)"
        yield Advice(text, insert="transpose(-2, -1)", port="b", likely=True)
    elif s.failed and 2 in (s.rank("a"), s.rank("b")):
        yield Advice("each example must be a matrix: reshape(1, -1) makes features a row, and reshape(-1, 1) a column")


@operator(
    "matmul",
    summary="Multiply two matrices for each example.",
    shape="a[B, ..., N, K], b[B, ..., K, M] -> out[B, ..., N, M]",
    examples=[
        Example(
            "scores = matmul(linear(x, 8), transpose(linear(x), 1, 2))\nmatmul(softmax(scores), x)",
            ("B", "T", 16),
            note="Attention by hand; the width of the keys is inferred.",
        )
    ],
    category="arithmetic",
    capabilities=STANDARD,
    advice=transpose_advice,
    reference=lambda module: lambda a, b: (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2),
    known_as=("bmm", "mm", "Dot"),
    hints={"Dot": "matmul multiplies matrices; for two vectors, write sum(a * b, -1, keepdim=True)"},
)
class MatMul(nn.Module):
    """`out = a @ b` over the last two axes. The axes before them must be equal: nothing is broadcast."""

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a @ b

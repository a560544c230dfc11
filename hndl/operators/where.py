from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Example, NodeView, operator


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("cond") == 2 and s.rank("a") == 3:
        yield Advice(
            "where does not broadcast; to zero padded tokens, write broadcast_mul(h, reshape(cast(mask), -1, 1))"
        )


@operator(
    "where",
    summary="Choose each value from one of two tensors.",
    shape="cond[B, ...]:bool, a[B, ...], b[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "where(known, x, linear(x))",
            {"x": ("B", 8), "known": ("B", 8)},
            note="Predict the values that are missing.",
            input_dtype={"known": "bool"},
        )
    ],
    category="core",
    capabilities=STANDARD,
    advice=_advice,
    reference=lambda module: lambda cond, a, b: cond * a + ~cond * b,
    hints={
        "masked_fill": "write where(mask, constant(h, value=...), h), with a bool mask of the same shape as h",
    },
)
class Where(nn.Module):
    """`out` is `a` where `cond` is True and `b` elsewhere. All three have one shape: nothing is broadcast."""

    def forward(self, cond: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.where(cond, a, b)

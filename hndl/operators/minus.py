from __future__ import annotations

import torch

from ..operator import Example, operator
from ._arithmetic import Arithmetic, declared, reference_of
from ._free_sizes import worked_out


@operator(
    "minus",
    identity="hndl.minus",
    summary="Subtract tensors or a number: what `-` stands for.",
    examples=[Example("x - mean(x, 1, keepdim=True)", ("B", "T", 8)), Example("1 - sigmoid()", ("B", 8))],
    reference=reference_of(torch.sub),
    **declared("-", takes_integers=True),
)
class Minus(Arithmetic):
    """`out = a - b`, where either side may be a number. `sub` is the same for equal shapes only."""

    def forward(self, a: torch.Tensor, b: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
        if b is not None:
            return a - b
        number = self.number if like is None else worked_out(self.number, like.shape)
        return number - a if self.number_first else a - number

from __future__ import annotations

import torch

from ..operator import Example, operator
from ._arithmetic import Arithmetic, declared, reference_of
from ._free_sizes import worked_out


@operator(
    "pow",
    identity="hndl.pow",
    summary="Raise to a power: what `**` stands for.",
    examples=[
        Example("pow(2)", ("B", 8)),
        Example("(sigmoid(x) + 1) ** tanh(x)", ("B", 8)),
        Example("2 ** x", ("B", 8)),
    ],
    reference=reference_of(torch.pow),
    **declared("**"),
)
class Pow(Arithmetic):
    """`out = a ** b`, where either side may be a number. A negative value to a fractional power is NaN."""

    def forward(self, a: torch.Tensor, b: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
        if b is not None:
            return a**b
        number = self.number if like is None else worked_out(self.number, like.shape)
        return number**a if self.number_first else a**number

from __future__ import annotations

import torch

from ..operator import Example, operator
from ._arithmetic import Arithmetic, declared, reference_of
from ._free_sizes import worked_out


@operator(
    "div",
    identity="hndl.div",
    summary="Divide tensors or by a number: what `/` stands for.",
    examples=[
        Example("x / (softplus(linear(x)) + 1)", ("B", 8)),
        Example("sum(x, 1) / x.shape[1]", ("B", "T", 8), note="A free size is read when the model runs."),
        Example("div(1, sigmoid() + 1)", ("B", 8)),
    ],
    reference=reference_of(torch.div),
    **declared("/"),
)
class Div(Arithmetic):
    """`out = a / b`, where either side may be a number. `div(a, b)` and `div(h, 2)` mean the same."""

    def forward(self, a: torch.Tensor, b: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
        if b is not None:
            return a / b
        number = self.number if like is None else worked_out(self.number, like.shape)
        return number / a if self.number_first else a / number

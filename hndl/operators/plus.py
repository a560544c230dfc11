from __future__ import annotations

import torch

from ..operator import Example, operator
from ._arithmetic import Arithmetic, declared, reference_of
from ._free_sizes import worked_out


@operator(
    "plus",
    identity="hndl.plus",
    summary="Add tensors or a number: what `+` stands for.",
    examples=[
        Example(
            "skip = linear(24)\nlinear(96); relu()\nskip + linear()", ("B", 8), note="The sum fixes the last width."
        ),
        Example(
            "x + linear(t, 8)[:, :, None, None] + 1",
            {"x": ("B", 8, "H", "W"), "t": ("B", 4)},
            note="A size of 1 stretches.",
        ),
    ],
    reference=reference_of(torch.add),
    **declared("+", takes_integers=True),
)
class Plus(Arithmetic):
    """`out = a + b`, where either side may be a number. `add` is the same for equal shapes only."""

    def forward(self, a: torch.Tensor, b: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
        if b is not None:
            return a + b
        number = self.number if like is None else worked_out(self.number, like.shape)
        return number + a if self.number_first else a + number

from __future__ import annotations

import torch

from ..operator import Example, operator
from ._arithmetic import Arithmetic, declared, reference_of
from ._free_sizes import worked_out


@operator(
    "times",
    identity="hndl.times",
    summary="Multiply tensors or by a number: what `*` stands for.",
    examples=[
        Example(
            "x * sigmoid(conv(mean(mean(x, 3, keepdim=True), 2, keepdim=True), kernel_size=1))",
            ("B", 8, "H", "W"),
            note="A gate for each channel, whose number is inferred.",
        ),
        Example("-x * 0.5", ("B", 8)),
    ],
    reference=reference_of(torch.mul),
    **declared("*", takes_integers=True),
)
class Times(Arithmetic):
    """`out = a * b`, where either side may be a number. `-h` is `h * -1`."""

    def forward(self, a: torch.Tensor, b: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
        if b is not None:
            return a * b
        number = self.number if like is None else worked_out(self.number, like.shape)
        return number * a if self.number_first else a * number

from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, gathered, reduction, reduction_advice, reduction_hints


@operator(
    "sum",
    summary="Add up along one axis or several.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("linear(16)\nsum(1)", ("B", "T", 8), note="Pool a set of any size."),
        Example(
            "mul(u, v)\nsum(1, keepdim=True)", {"u": ("B", 8), "v": ("B", 8)}, note="A dot product for each example."
        ),
        Example("sum((1, 2))", ("B", "T", 8), note="One number for each example."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: x.mean(module.dim, module.keepdim) * gathered(x, module).shape[-1],
    known_as=("reduce_sum",),
    hints=reduction_hints("sum"),
)
class Sum(Reduction):
    """The sum over the axes in `dim`. Two tensors are summed with `add`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.sum(self.dim, self.keepdim)

from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, reduction, reduction_advice


@operator(
    "sum",
    summary="Add up along one axis.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("linear(16)\nsum(1)", ("B", "T", 8), note="Pool a set of any size."),
        Example(
            "mul(u, v)\nsum(1, keepdim=True)", {"u": ("B", 8), "v": ("B", 8)}, note="A dot product for each example."
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: x.mean(module.dim, module.keepdim) * x.shape[module.dim],
    known_as=("reduce_sum",),
    hints=dict.fromkeys(
        ("*", "dim="),
        "sum takes one axis: write one call for each, the last first, as in sum(3); sum(2)",
    ),
)
class Sum(Reduction):
    """The sum over axis `dim`. Two tensors are summed with `add`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.sum(self.dim, self.keepdim)

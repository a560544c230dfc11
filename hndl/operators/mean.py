from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, gathered, reduction, reduction_advice, reduction_hints


@operator(
    "mean",
    summary="Average over one axis or several.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("mean(-1)\nlinear()", ("B", 8, "L"), ("B", 2), "Average a signal over time."),
        Example("mean(1, keepdim=True)", ("B", 3, "H", "W"), note="Colour to grey."),
        Example("mean((2, 3))", ("B", 3, "H", "W"), note="The mean of each channel."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: x.sum(module.dim, module.keepdim) / gathered(x, module).shape[-1],
    known_as=("reduce_mean",),
    hints=reduction_hints("mean"),
)
class Mean(Reduction):
    """The mean over the axes in `dim`. Every entry counts; `pool_tokens(mask=...)` leaves padding out."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(self.dim, self.keepdim)

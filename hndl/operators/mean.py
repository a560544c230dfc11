from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, reduction, reduction_advice


@operator(
    "mean",
    summary="Average over one axis.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("mean(-1)\nlinear()", ("B", 8, "L"), ("B", 2), "Average a signal over time."),
        Example("mean(1, keepdim=True)", ("B", 3, "H", "W"), note="Colour to grey."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: x.sum(module.dim, module.keepdim) / x.shape[module.dim],
    known_as=("reduce_mean",),
    hints=dict.fromkeys(
        ("*", "dim="),
        "mean takes one axis: write global_avg_pool() for an image's height and width, or one call for each "
        "axis, the last first, as in mean(3); mean(2)",
    ),
)
class Mean(Reduction):
    """The mean over axis `dim`. Every entry counts; `pool_tokens(mask=...)` leaves padding out."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(self.dim, self.keepdim)

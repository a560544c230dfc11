from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, gathered, reduction, reduction_advice, reduction_hints


@operator(
    "amin",
    identity="hndl.amin",
    summary="Take the smallest value along one axis or several.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("linear(4)\namin(-1)", ("B", 8), note="The lowest of four estimates."),
        Example(
            "broadcast_add(x, scale(amin((2, 3), keepdim=True), -1))",
            ("B", 3, "H", "W"),
            note="Start each channel at 0.",
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: gathered(x, module).sort().values[..., 0],
    known_as=("reduce_min",),
    hints={
        **reduction_hints("amin"),
        "min": "amin(dim) gives the smallest values along an axis, without their indices",
    },
)
class Amin(Reduction):
    """The smallest value over the axes in `dim`. Values that tie for it share the gradient equally.

    Every entry counts, padding too.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.amin(self.dim, self.keepdim)

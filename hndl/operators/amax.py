from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import ARGS, SHAPE_TEXT, Reduction, gathered, reduction, reduction_advice, reduction_hints


@operator(
    "amax",
    identity="hndl.amax",
    summary="Take the largest value along one axis or several.",
    shape="x -> out",
    relation=reduction,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=[
        Example("conv(8, 3)\namax((2, 3))", ("B", 3, "H", "W"), note="Global max pooling."),
        Example(
            "concat(amax(x, 1, keepdim=True), mean(x, 1, keepdim=True))",
            ("B", 4, 6, 6),
            note="What CBAM's spatial attention reads.",
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: gathered(x, module).sort().values[..., -1],
    known_as=("reduce_max",),
    hints={
        **reduction_hints("amax"),
        "max": "amax(dim) gives the largest values along an axis, without their indices",
    },
)
class Amax(Reduction):
    """The largest value over the axes in `dim`. Values that tie for it share the gradient equally.

    Every entry counts; `pool_tokens("max", mask=...)` leaves padding out.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.amax(self.dim, self.keepdim)

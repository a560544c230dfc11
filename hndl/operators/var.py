from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import SPREAD_ARGS, SPREAD_SHAPE_TEXT, Spread, plain_variance, reduction_advice, spread, spread_hints


@operator(
    "var",
    identity="hndl.var",
    summary="Take the variance over one axis or several.",
    shape="x -> out",
    relation=spread,
    shape_text=SPREAD_SHAPE_TEXT,
    args=SPREAD_ARGS,
    examples=[
        Example("var((2, 3))", ("B", 3, "H", "W"), note="The variance of each channel."),
        Example("var(-1, correction=0, keepdim=True)", ("B", "T", 8), note="The variance that a layer norm uses."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: plain_variance(x, module),
    hints={
        **spread_hints("var"),
        "reduce_variance": "write var(dim, correction=0): the default here is PyTorch's, which divides by N - 1",
    },
)
class Var(Spread):
    """`out = sum((x - mean(x))**2) / (N - correction)`, over the `N` values on the axes in `dim`.

    The default `correction=1` is PyTorch's. NumPy, JAX and Keras use 0.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.var(self.dim, correction=self.correction, keepdim=self.keepdim)

from __future__ import annotations

import torch

from ..operator import STANDARD, Example, operator
from ._reduction import SPREAD_ARGS, SPREAD_SHAPE_TEXT, Spread, plain_variance, reduction_advice, spread, spread_hints


@operator(
    "std",
    identity="hndl.std",
    summary="Take the standard deviation over one axis or several.",
    shape="x -> out",
    relation=spread,
    shape_text=SPREAD_SHAPE_TEXT,
    args=SPREAD_ARGS,
    examples=[
        Example("concat(mean(x, 2), std(x, 2))", ("B", 8, "L"), note="Statistics pooling, as in speaker embeddings."),
        Example("std((2, 3), correction=0, keepdim=True)", ("B", 3, 6, 6)),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=reduction_advice,
    reference=lambda module: lambda x: plain_variance(x, module).sqrt(),
    hints={
        **spread_hints("std"),
        "reduce_std": "write std(dim, correction=0): the default here is PyTorch's, which divides by N - 1",
    },
)
class Std(Spread):
    """`out = sqrt(sum((x - mean(x))**2) / (N - correction))`, over the `N` values on the axes in `dim`.

    The default `correction=1` is PyTorch's. NumPy, JAX and Keras use 0.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.std(self.dim, correction=self.correction, keepdim=self.keepdim)

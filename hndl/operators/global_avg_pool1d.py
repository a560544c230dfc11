from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice


@operator(
    "global_avg_pool1d",
    identity="hndl.global_avg_pool1d",
    summary="Average each channel of a signal to one number.",
    shape="x[B, C, L] -> out[B, C]",
    examples=[Example("conv1d(8, 3)\nglobal_avg_pool1d()\nlinear(5)", ("B", 3, "L"), note="A head for any size.")],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.sum(2) / x.shape[2],
    known_as=("GlobalAveragePool1d",),
)
class GlobalAvgPool1d(nn.Module):
    """`out[b, c]` is the mean of `x[b, c]` over the length of `[B, C, L]`.

    Tokens `[B, T, D]` need `pool_tokens`. There are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(2)

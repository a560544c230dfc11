from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice


@operator(
    "global_max_pool1d",
    identity="hndl.global_max_pool1d",
    summary="Take the largest value of each channel of a signal.",
    shape="x[B, C, L] -> out[B, C]",
    examples=[Example("conv1d(8, 3)\nglobal_max_pool1d()\nlinear(5)", ("B", 3, "L"), note="A head for any size.")],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.sort(2).values[..., -1],
    hints={"GlobalMaxPooling1D": 'for tokens [B, T, D], use pool_tokens("max"); for [B, C, L], global_max_pool1d()'},
)
class GlobalMaxPool1d(nn.Module):
    """`out[b, c]` is the maximum of `x[b, c]` over the length of `[B, C, L]`.

    Values that tie for the maximum share its gradient, as in `torch.amax`. Tokens `[B, T, D]` need `pool_tokens`. There
    are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.amax(2)

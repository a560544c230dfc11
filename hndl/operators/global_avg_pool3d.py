from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice


@operator(
    "global_avg_pool3d",
    identity="hndl.global_avg_pool3d",
    summary="Average each channel of a volume to one number.",
    shape="x[B, C, D, H, W] -> out[B, C]",
    examples=[
        Example("conv3d(8, 3)\nglobal_avg_pool3d()\nlinear(5)", ("B", 3, "T", 4, 5), note="A head for any size.")
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.flatten(2).sum(2) / x[0, 0].numel(),
    known_as=("GlobalAveragePooling3D",),
)
class GlobalAvgPool3d(nn.Module):
    """`out[b, c]` is the mean of `x[b, c]` over the depth, height and width of `[B, C, D, H, W]`.

    There are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean((2, 3, 4))

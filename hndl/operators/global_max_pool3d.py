from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice


@operator(
    "global_max_pool3d",
    identity="hndl.global_max_pool3d",
    summary="Take the largest value of each channel of a volume.",
    shape="x[B, C, D, H, W] -> out[B, C]",
    examples=[
        Example("conv3d(8, 3)\nglobal_max_pool3d()\nlinear(5)", ("B", 3, "T", 4, 5), note="A head for any size.")
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.flatten(2).sort(2).values[..., -1],
    known_as=("GlobalMaxPooling3D",),
)
class GlobalMaxPool3d(nn.Module):
    """`out[b, c]` is the maximum of `x[b, c]` over the depth, height and width of `[B, C, D, H, W]`.

    Values that tie for the maximum share its gradient, as in `torch.amax`. There are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.amax((2, 3, 4))

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice
from ._relations import image


@operator(
    "global_avg_pool",
    summary="Average each channel of an image to one number.",
    shape="x[B, C, H, W] -> out[B, C]",
    relation=image,
    shape_text="An input that looks channels-last gets a warning.",
    examples=[Example("conv(8, 3)\nglobal_avg_pool()\nlinear()", ("B", 3, "H", "W"), ("B", 5), "A head for any size.")],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.flatten(2).sum(2) / (x.shape[2] * x.shape[3]),
    known_as=("GlobalAveragePooling2D", "GlobalAvgPool2D", "GlobalAveragePooling", "gap"),
)
class GlobalAvgPool(nn.Module):
    """`out[b, c]` is the mean of `x[b, c]` over the height and width of `[B, C, H, W]`. There are no parameters."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean((2, 3))

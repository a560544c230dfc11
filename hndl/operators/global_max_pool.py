from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._global_pooling import advice
from ._relations import image


@operator(
    "global_max_pool",
    identity="hndl.global_max_pool",
    summary="Take the largest value of each channel of an image.",
    shape="x[B, C, H, W] -> out[B, C]",
    relation=image,
    shape_text="An input that looks channels-last gets a warning.",
    examples=[Example("conv(8, 3)\nglobal_max_pool()\nlinear(5)", ("B", 3, "H", "W"), note="A head for any size.")],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=lambda module: lambda x: x.flatten(2).sort(2).values[..., -1],
    known_as=("GlobalMaxPooling2D", "GlobalMaxPool2D", "GlobalMaxPooling"),
)
class GlobalMaxPool(nn.Module):
    """`out[b, c]` is the maximum of `x[b, c]` over the height and width of `[B, C, H, W]`.

    Values that tie for the maximum share its gradient, as in `torch.amax`. There are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.amax((2, 3))

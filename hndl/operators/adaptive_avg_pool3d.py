from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._adaptive_pooling import arguments, reference, relation
from ._relations import family_advice


@operator(
    "adaptive_avg_pool3d",
    identity="hndl.adaptive_avg_pool3d",
    summary="Average a volume of any size down to a fixed size.",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    relation=relation,
    shape_text="`(D_out, H_out, W_out)` is `output_size`.",
    args=arguments(3),
    examples=[
        Example("adaptive_avg_pool3d(2)\nflatten()\nlinear(5)", ("B", 3, "T", 5, 6), note="One head for every size."),
        Example("adaptive_avg_pool3d()", ("B", 3, 5, 6, 7), ("B", 3, 2, 4, 3), "The output fixes the size."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=reference(torch.mean),
    known_as=("AdaptiveAvgPool3d", "AdaptiveAveragePooling3D"),
)
class AdaptiveAvgPool3d(nn.AdaptiveAvgPool3d):
    """PyTorch's `AdaptiveAvgPool3d` on `[B, C, D, H, W]`. There are no parameters.

    On each axis, output `i` is the mean of the inputs from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.
    """

    def __init__(self, output_size: tuple[int, int, int]) -> None:
        super().__init__(output_size)

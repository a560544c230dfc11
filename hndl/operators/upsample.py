from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import as_written, family_advice
from ._resizing import upsample_arguments, upsample_reference, upsample_relation, upsample_validate


@operator(
    "upsample",
    summary="Enlarge an image by a whole factor, without parameters.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=upsample_relation,
    shape_text="`H_out = scale_factor * H_in`, and likewise the width.",
    args=upsample_arguments(2),
    validate=upsample_validate,
    examples=[
        Example("linear()\nreshape(4)\nupsample()", ("B", 8), ("B", 4, 6, 10), "The output fixes the smaller size."),
        Example('upsample(3, mode="bilinear")', ("B", 3, "H", "W")),
        Example('upsample((1, 2), mode="bicubic", align_corners=True)', ("B", 3, 5, 6), note="Only the width grows."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=upsample_reference,
    known_as=("UpSampling2D", "UpsamplingNearest2d"),
    hints={
        "size=": (
            "upsample takes a whole factor; for a given size, write resize(height, width), which is bilinear "
            "unless you set mode"
        ),
        **dict.fromkeys(
            ("Upsample", "UpsamplingNearest2d"),
            "write upsample, whose first value is a factor, not a size as in PyTorch; resize takes a size",
        ),
        "UpsamplingBilinear2d": 'write upsample(..., mode="bilinear", align_corners=True)',
    },
)
class Upsample(nn.Module):
    """PyTorch's `interpolate` on `[B, C, H, W]`; a pair of factors is (height, width). `"nearest"` repeats each pixel,
    and `"bilinear"` and `"bicubic"` blend the 2 × 2 and 4 × 4 nearest ones. There are no parameters.
    """

    def __init__(self, scale_factor: tuple[int, int], mode: str, align_corners: bool) -> None:
        super().__init__()
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Sizes rather than factors, which PyTorch makes floats: exported shapes then stay exact multiples.
        size = (x.shape[2] * self.scale_factor[0], x.shape[3] * self.scale_factor[1])
        # From a factor of 41 on, rounding can make PyTorch's "nearest" repeat a pixel once too often.
        mode = "nearest-exact" if self.mode == "nearest" and max(self.scale_factor) > 40 else self.mode
        return F.interpolate(x, size, mode=mode, align_corners=self.align_corners or None)

    def extra_repr(self) -> str:
        return f"{as_written(self.scale_factor)}, mode={self.mode!r}"

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import as_written, family_advice
from ._resizing import upsample_arguments, upsample_reference, upsample_relation, upsample_validate


@operator(
    "upsample3d",
    identity="hndl.upsample3d",
    summary="Enlarge a volume by a whole factor, without parameters.",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    relation=upsample_relation,
    shape_text="`D_out = scale_factor * D_in`, and likewise `H` and `W`.",
    args=upsample_arguments(3),
    validate=upsample_validate,
    examples=[
        Example(
            "linear()\nreshape(4)\nupsample3d()", ("B", 8), ("B", 4, 2, 6, 4), "The output fixes the smaller size."
        ),
        Example('upsample3d((1, 2, 2), mode="trilinear")', ("B", 3, "T", 4, 5), note="Each frame of a video grows."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=upsample_reference,
    known_as=("UpSampling3D",),
    hints={"size=": "upsample3d takes a whole factor; for a given size, write resize3d(depth, height, width)"},
)
class Upsample3d(nn.Module):
    """PyTorch's `interpolate` on `[B, C, D, H, W]`; a triple of factors is (depth, height, width). `"nearest"` repeats
    each value, and `"trilinear"` blends the 2 × 2 × 2 nearest ones. There are no parameters.
    """

    def __init__(self, scale_factor: tuple[int, int, int], mode: str, align_corners: bool) -> None:
        super().__init__()
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The sizes and the mode are chosen as in `upsample`, and for the same reasons.
        size = [x.shape[axis] * factor for axis, factor in enumerate(self.scale_factor, 2)]
        mode = "nearest-exact" if self.mode == "nearest" and max(self.scale_factor) > 40 else self.mode
        return F.interpolate(x, size, mode=mode, align_corners=self.align_corners or None)

    def extra_repr(self) -> str:
        return f"{as_written(self.scale_factor)}, mode={self.mode!r}"

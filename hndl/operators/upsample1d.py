from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import family_advice
from ._resizing import upsample_arguments, upsample_reference, upsample_relation, upsample_validate


@operator(
    "upsample1d",
    identity="hndl.upsample1d",
    summary="Lengthen a signal by a whole factor, without parameters.",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    relation=upsample_relation,
    shape_text="`L_out = scale_factor * L_in`.",
    args=upsample_arguments(1),
    validate=upsample_validate,
    examples=[
        Example("linear()\nreshape(4)\nupsample1d()", ("B", 8), ("B", 4, 10), "The output fixes the shorter length."),
        Example('upsample1d(3, mode="linear")', ("B", 3, "L")),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=upsample_reference,
    hints={
        "size=": "upsample1d takes a whole factor; for a given length, write resize1d(length)",
        "UpSampling1D": "use upsample1d, which reads [B, C, L]; for [B, L, C], put transpose(1, 2) on each side",
    },
)
class Upsample1d(nn.Module):
    """PyTorch's `interpolate` on `[B, C, L]`. `"nearest"` repeats each value, and `"linear"` blends the two nearest
    ones. There are no parameters.
    """

    def __init__(self, scale_factor: int, mode: str, align_corners: bool) -> None:
        super().__init__()
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.mode == "nearest":
            # `interpolate` finds its sources in float32, so at some factors it takes a neighbour here and there.
            return x.unsqueeze(3).repeat(1, 1, 1, self.scale_factor).flatten(2)
        # A size rather than a factor, which PyTorch makes a float: exported shapes then stay exact multiples.
        return F.interpolate(x, (x.shape[2] * self.scale_factor,), mode=self.mode, align_corners=self.align_corners)

    def extra_repr(self) -> str:
        return f"{self.scale_factor}, mode={self.mode!r}"

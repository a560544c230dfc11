from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import family_advice
from ._resizing import resize_arguments, resize_reference, resize_relation, resize_validate


@operator(
    "resize",
    summary="Interpolate an image to a size that is given, inferred or that of another tensor.",
    shape="x[B, C, H_in, W_in], like?[B, C_like, H, W]:any -> out[B, C, H, W]",
    relation=resize_relation,
    shape_text="`H` is `height` and `W` is `width`.",
    args=resize_arguments(2, mode="bilinear"),
    validate=resize_validate,
    examples=[
        Example('resize(6, 10, mode="bicubic")', ("B", 3, "H", "W"), note="Any size in, one size out."),
        Example('resize(mode="nearest")', ("B", 3, 5, 7), ("B", 3, 8, 8), "The output fixes the size."),
        Example(
            'skip = conv(4, policy="same3")\nmax_pool(2)\nconcat(skip, resize(like=skip))',
            ("B", 3, "H", "W"),
            note="A skip connection that fits at odd sizes too.",
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=resize_reference,
    known_as=("interpolate", "Resizing"),
    hints={
        "interpolate": "use resize(height, width), which is bilinear unless you set mode, or upsample(scale_factor)",
    },
)
class Resize(nn.Module):
    """PyTorch's `interpolate` on `[B, C, H, W]`, without antialiasing, so a large reduction skips pixels;
    `adaptive_avg_pool` averages them all. Only the size of `like` is read. There are no parameters.
    """

    align_corners = False  # for modules that were pickled without it

    def __init__(self, height: Any, width: Any, mode: str, align_corners: bool = False) -> None:
        super().__init__()
        self.size = (height, width)
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        size = self.size if like is None else like.shape[2:]
        return F.interpolate(x, size, mode=self.mode, align_corners=self.align_corners or None)

    def extra_repr(self) -> str:
        return f"{self.size[0]}, {self.size[1]}, mode={self.mode!r}"

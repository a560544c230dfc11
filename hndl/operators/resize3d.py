from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import family_advice
from ._resizing import resize_arguments, resize_reference, resize_relation, resize_validate


@operator(
    "resize3d",
    identity="hndl.resize3d",
    summary="Interpolate a volume to a size that is given, inferred or that of another tensor.",
    shape="x[B, C, D_in, H_in, W_in], like?[B, C_like, D, H, W]:any -> out[B, C, D, H, W]",
    relation=resize_relation,
    shape_text="`D` is `depth`, `H` is `height` and `W` is `width`.",
    args=resize_arguments(3, mode="trilinear"),
    validate=resize_validate,
    examples=[
        Example("resize3d(4, 6, 5)", ("B", 2, "T", 4, 7), note="Any size in, one size out."),
        Example('resize3d(mode="nearest")', ("B", 2, 3, 5, 7), ("B", 2, 4, 8, 8), "The output fixes the size."),
        Example("max_pool3d(2)\nconcat(x, resize3d(like=x))", ("B", 2, "T", 5, 6), note="It fits at odd sizes too."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=resize_reference,
    known_as=("interpolate3d",),
)
class Resize3d(nn.Module):
    """PyTorch's `interpolate` on `[B, C, D, H, W]`, without antialiasing, so a large reduction skips values;
    `adaptive_avg_pool3d` averages them all. Only the size of `like` is read. There are no parameters.
    """

    align_corners = False  # for modules that were pickled without it

    def __init__(self, depth: Any, height: Any, width: Any, mode: str, align_corners: bool = False) -> None:
        super().__init__()
        self.size = (depth, height, width)
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        size = self.size if like is None else like.shape[2:]
        return F.interpolate(x, size, mode=self.mode, align_corners=self.align_corners or None)

    def extra_repr(self) -> str:
        return f"{', '.join(map(str, self.size))}, mode={self.mode!r}"

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._relations import family_advice
from ._resizing import resize_arguments, resize_reference, resize_relation, resize_validate


@operator(
    "resize1d",
    identity="hndl.resize1d",
    summary="Interpolate a signal to a length that is given, inferred or that of another tensor.",
    shape="x[B, C, L_in], like?[B, C_like, L]:any -> out[B, C, L]",
    relation=resize_relation,
    shape_text="`L` is `length`.",
    args=resize_arguments(1, mode="linear"),
    validate=resize_validate,
    examples=[
        Example("resize1d(6)", ("B", 3, "L"), note="Any length in, one length out."),
        Example('resize1d(mode="nearest")', ("B", 3, 5), ("B", 3, 8), "The output fixes the length."),
        Example("max_pool1d(2)\nconcat(x, resize1d(like=x))", ("B", 3, "L"), note="It fits at odd lengths too."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=resize_reference,
    known_as=("interpolate1d",),
)
class Resize1d(nn.Module):
    """PyTorch's `interpolate` on `[B, C, L]`, without antialiasing, so a large reduction skips values;
    `adaptive_avg_pool1d` averages them all. Only the size of `like` is read. There are no parameters.
    """

    align_corners = False  # for modules that were pickled without it

    def __init__(self, length: Any, mode: str, align_corners: bool = False) -> None:
        super().__init__()
        self.size = (length,)
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        size = self.size if like is None else like.shape[2:]
        return F.interpolate(x, size, mode=self.mode, align_corners=self.align_corners or None)

    def extra_repr(self) -> str:
        return f"{self.size[0]}, mode={self.mode!r}"

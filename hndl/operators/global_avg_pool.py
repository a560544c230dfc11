from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Example, NodeView, operator
from ._relations import image, image_advice


def _advice(s: NodeView) -> Iterator[Advice]:
    rank = s.rank("x") if s.failed else None
    if rank == 2:
        yield Advice(f"{s.show('x')} has no height or width to average: remove {s.alias}()")
    elif rank == 3:
        yield Advice("for tokens [B, T, D], use pool_tokens(); for a signal [B, C, L], use mean(2)")
    elif rank == 5:
        yield Advice("for a volume [B, C, D, H, W], put mean(2) in front", insert="mean(2)", likely=True)
    else:
        yield from image_advice(s)


@operator(
    "global_avg_pool",
    summary="Average each channel of an image to one number.",
    shape="x[B, C, H, W] -> out[B, C]",
    relation=image,
    shape_text="An input that looks channels-last gets a warning.",
    examples=[Example("conv(8, 3)\nglobal_avg_pool()\nlinear()", ("B", 3, "H", "W"), ("B", 5), "A head for any size.")],
    category="spatial",
    capabilities=STANDARD,
    advice=_advice,
    reference=lambda module: lambda x: x.flatten(2).sum(2) / (x.shape[2] * x.shape[3]),
    known_as=("GlobalAveragePooling2D", "GlobalAvgPool2D", "GlobalAveragePooling", "gap"),
)
class GlobalAvgPool(nn.Module):
    """`out[b, c]` is the mean of `x[b, c]` over the height and width of `[B, C, H, W]`. There are no parameters."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean((2, 3))

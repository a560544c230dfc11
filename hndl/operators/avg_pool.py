from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator
from ._pooling import SHAPE_TEXT, AveragePool, advice, arguments, reference, relation, validate


@operator(
    "avg_pool",
    summary="Take the mean of each window of an image.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=arguments(2, average=True),
    validate=validate,
    examples=[
        Example("avg_pool(2)", ("B", 3, 8, 8), note="Halve the size."),
        Example("avg_pool(3, stride=2, padding=1, ceil_mode=True)", ("B", 3, "H", "W"), note="Overlapping windows."),
        Example("avg_pool(3, stride=1, padding=1, count_include_pad=False)", ("B", 3, 8, 8), note="Smooth."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("AvgPool2d", "AveragePooling2D", "AveragePool2d"),
)
class AvgPool(AveragePool, nn.AvgPool2d):
    """PyTorch's `AvgPool2d` on `[B, C, H, W]`: the mean of each window, a channel at a time.

    Padding is zeros. The part of a `ceil_mode` window that hangs beyond the padding is never counted.
    Pairs are (height, width). There are no parameters.
    """

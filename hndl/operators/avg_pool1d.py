from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator
from ._pooling import SHAPE_TEXT, AveragePool, advice, arguments, reference, relation, validate


@operator(
    "avg_pool1d",
    summary="Take the mean of each window of a signal.",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=arguments(1, average=True),
    validate=validate,
    examples=[
        Example("avg_pool1d(2)", ("B", 3, 16), note="Halve the size."),
        Example("avg_pool1d(3, stride=2, padding=1, ceil_mode=True)", ("B", 3, "L"), note="Overlapping windows."),
        Example("avg_pool1d(3, stride=1, padding=1, count_include_pad=False)", ("B", 3, 16), note="Smooth."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("AvgPool1d", "AveragePooling1D", "AveragePool1d"),
)
class AvgPool1d(AveragePool, nn.AvgPool1d):
    """PyTorch's `AvgPool1d` on `[B, C, L]`: the mean of each window, a channel at a time.

    Padding is zeros. The part of a `ceil_mode` window that hangs beyond the padding is never counted.
    There are no parameters.
    """

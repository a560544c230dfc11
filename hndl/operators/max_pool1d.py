from __future__ import annotations

from torch import nn

from ..operator import Example, operator
from ._pooling import SHAPE_TEXT, advice, arguments, reference, relation, steps, validate


@operator(
    "max_pool1d",
    summary="Take the maximum of each window of a signal.",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=arguments(1),
    validate=validate,
    examples=[
        Example("max_pool1d(2)", ("B", 3, 16), note="Halve the size."),
        Example("max_pool1d(3, stride=2, padding=1, ceil_mode=True)", ("B", 3, "L"), note="Overlapping windows."),
    ],
    category="spatial",
    advice=advice,
    reference=reference,
    known_as=("MaxPool1d", "MaxPooling1D"),
)
class MaxPool1d(nn.MaxPool1d):
    """PyTorch's `MaxPool1d` on `[B, C, L]`: the largest value of each window, a channel at a time.

    Padding never wins the maximum. There are no parameters.
    """

    def __init__(self, kernel_size: int, stride: int, padding: int, ceil_mode: bool) -> None:
        super().__init__(kernel_size, steps(kernel_size, stride), padding, ceil_mode=ceil_mode)

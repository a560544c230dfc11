from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator
from ._pooling import SHAPE_TEXT, advice, arguments, reference, relation, steps, validate


@operator(
    "max_pool",
    summary="Take the maximum of each window of an image.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=arguments(2),
    validate=validate,
    examples=[
        Example("max_pool(2)", ("B", 3, 8, 8), note="Halve the size."),
        Example("max_pool(3, stride=2, padding=1, ceil_mode=True)", ("B", 3, "H", "W"), note="Overlapping windows."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("MaxPool2d", "MaxPooling2D"),
)
class MaxPool(nn.MaxPool2d):
    """PyTorch's `MaxPool2d` on `[B, C, H, W]`: the largest value of each window, a channel at a time.

    Padding never wins the maximum. Pairs are (height, width). There are no parameters.
    """

    def __init__(
        self, kernel_size: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int], ceil_mode: bool
    ) -> None:
        super().__init__(kernel_size, steps(kernel_size, stride), padding, ceil_mode=ceil_mode)

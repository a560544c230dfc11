from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator
from ._pooling import SHAPE_TEXT, advice, arguments, reference, relation, steps, validate


@operator(
    "max_pool3d",
    identity="hndl.max_pool3d",
    summary="Take the maximum of each window of a volume.",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=arguments(3),
    validate=validate,
    examples=[
        Example("max_pool3d(2)", ("B", 3, 4, 6, 6), note="Halve the size."),
        Example(
            "max_pool3d((1, 3, 3), padding=(0, 1, 1), ceil_mode=True)", ("B", 2, "T", 5, 6), note="Frame by frame."
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("MaxPool3d", "MaxPooling3D"),
)
class MaxPool3d(nn.MaxPool3d):
    """PyTorch's `MaxPool3d` on `[B, C, D, H, W]`: the largest value of each window, a channel at a time.

    Padding never wins the maximum. Triples are (depth, height, width). There are no parameters.
    """

    def __init__(
        self,
        kernel_size: tuple[int, int, int],
        stride: tuple[int, int, int],
        padding: tuple[int, int, int],
        ceil_mode: bool,
    ) -> None:
        super().__init__(kernel_size, steps(kernel_size, stride), padding, ceil_mode=ceil_mode)

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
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
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("MaxPool1d", "MaxPooling1D"),
)
class MaxPool1d(nn.MaxPool1d):
    """PyTorch's `MaxPool1d` on `[B, C, L]`: the largest value of each window, a channel at a time.

    Padding never wins the maximum. There are no parameters.
    """

    kernel_size: int
    stride: int
    padding: int

    def __init__(self, kernel_size: int, stride: int, padding: int, ceil_mode: bool) -> None:
        super().__init__(kernel_size, steps(kernel_size, stride), padding, ceil_mode=ceil_mode)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # PyTorch's own max_pool1d fixes the length of an exported model.
        window = (1, self.kernel_size), (1, self.stride), (0, self.padding)
        return F.max_pool2d(x.unsqueeze(2), *window, ceil_mode=self.ceil_mode).squeeze(2)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._adaptive_pooling import arguments, reference, relation
from ._relations import family_advice


@operator(
    "adaptive_avg_pool",
    summary="Average an image of any size down to a fixed size.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=relation,
    shape_text="`(H_out, W_out)` is `output_size`.",
    args=arguments(2),
    examples=[
        Example("adaptive_avg_pool(2)\nflatten()\nlinear(5)", ("B", 3, "H", "W"), note="One head for every size."),
        Example("adaptive_avg_pool()", ("B", 3, 10, 9), ("B", 3, 4, 2), "The output fixes the size."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=reference(torch.mean),
    known_as=("AdaptiveAvgPool2d", "AdaptiveAveragePooling2D"),
)
class AdaptiveAvgPool(nn.AdaptiveAvgPool2d):
    """PyTorch's `AdaptiveAvgPool2d` on `[B, C, H, W]`. Output row `i` is the mean of the input's rows from
    `floor(i * H_in / H_out)` up to `ceil((i + 1) * H_in / H_out)`, and likewise the columns. There are no parameters.

    On MPS, PyTorch can only pool sizes that divide, so other sizes are pooled on the CPU.
    """

    output_size: tuple[int, int]

    def __init__(self, output_size: tuple[int, int]) -> None:
        super().__init__(output_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # MPS can pool only to a size that divides the input's.
        if isinstance(x, torch.Tensor) and x.is_mps and any(a % b for a, b in zip(x.shape[2:], self.output_size)):
            return super().forward(x.cpu()).to(x.device)
        return super().forward(x)

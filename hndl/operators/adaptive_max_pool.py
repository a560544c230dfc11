from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._adaptive_pooling import arguments, reference, relation
from ._relations import family_advice


@operator(
    "adaptive_max_pool",
    identity="hndl.adaptive_max_pool",
    summary="Bring an image of any size to a fixed size, keeping the largest values.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=relation,
    shape_text="`(H_out, W_out)` is `output_size`.",
    args=arguments(2),
    examples=[
        Example("adaptive_max_pool(2)\nflatten()\nlinear(5)", ("B", 3, "H", "W"), note="One head for every size."),
        Example("adaptive_max_pool()", ("B", 3, 10, 9), ("B", 3, 4, 2), "The output fixes the size."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=reference(torch.amax),
    known_as=("AdaptiveMaxPool2d", "AdaptiveMaxPooling2D"),
)
class AdaptiveMaxPool(nn.AdaptiveMaxPool2d):
    """PyTorch's `AdaptiveMaxPool2d` on `[B, C, H, W]`. There are no parameters.

    On each axis, output `i` is the maximum of the inputs from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.
    """

    def __init__(self, output_size: tuple[int, int]) -> None:
        super().__init__(output_size)

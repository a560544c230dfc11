from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._adaptive_pooling import arguments, reference, relation
from ._relations import family_advice


@operator(
    "adaptive_max_pool1d",
    identity="hndl.adaptive_max_pool1d",
    summary="Bring a signal of any size to a fixed size, keeping the largest values.",
    shape="x[B, C, L_in] -> out[B, C, L_out]",
    relation=relation,
    shape_text="`L_out` is `output_size`.",
    args=arguments(1),
    examples=[
        Example("adaptive_max_pool1d(2)\nflatten()\nlinear(5)", ("B", 3, "L"), note="One head for every size."),
        Example("adaptive_max_pool1d()", ("B", 3, 10), ("B", 3, 4), "The output fixes the size."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=family_advice,
    reference=reference(torch.amax),
    known_as=("AdaptiveMaxPool1d", "AdaptiveMaxPooling1D"),
)
class AdaptiveMaxPool1d(nn.AdaptiveMaxPool1d):
    """PyTorch's `AdaptiveMaxPool1d` on `[B, C, L]`. There are no parameters.

    Output `i` is the maximum of the inputs from `floor(i * in / out)` up to `ceil((i + 1) * in / out)`.
    """

    output_size: int

    def __init__(self, output_size: int) -> None:
        super().__init__(output_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # PyTorch's own adaptive_max_pool1d fixes the length of an exported model.
        return F.adaptive_max_pool2d(x.unsqueeze(2), (1, self.output_size)).squeeze(2)

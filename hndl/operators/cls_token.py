from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._token_axis import lengthen, sequence_advice


@operator(
    "cls_token",
    summary="Put a learned token in front of the sequence.",
    shape="x[B, T, D] -> out[B, T_plus, D]",
    relation=lambda s: lengthen(s, 1, 1),
    shape_text="T_plus = T + 1.",
    examples=[Example('cls_token()\npos_embed(65)\npool_tokens("first")', ("B", "T", 16))],
    category="sequence",
    capabilities=STANDARD,
    advice=sequence_advice,
    reference=lambda module: lambda x: torch.stack([torch.vstack([module.token[0], row]) for row in x]),
    known_as=("ClassToken", "class_token"),
)
class ClsToken(nn.Module):
    """`out[:, 0] = token` and `out[:, 1:] = x`, with `token` of shape `[1, 1, D]`, drawn with a deviation of 0.02.

    A mask for `x` is one short for `out`; `pad(mask, 1, 0, value=1)` gives the one that fits.
    """

    def __init__(self, *, D: int) -> None:
        super().__init__()
        self.token = nn.Parameter(nn.init.normal_(torch.empty(1, 1, D), std=0.02))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)

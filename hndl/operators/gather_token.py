from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator
from ._token_axis import sequence_advice


def _reference(x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return torch.stack([row[tokens.index(max(tokens))] for row, tokens in zip(x, ids.tolist())])


@operator(
    "gather_token",
    summary="Take the vector at each row's largest token id.",
    shape="x[B, T, D], ids[B, T]:int64 -> out[B, D]",
    args={"mode": Arg(str, "argmax", choices=("argmax",), positional=False, help="How the token is found.")},
    examples=[Example("embedding(100, 16)\ngather_token(ids=x)", ("B", "T"), input_dtype="int64")],
    category="sequence",
    capabilities=STANDARD,
    advice=sequence_advice,
    reference=lambda module: _reference,
)
class GatherToken(nn.Module):
    """`out[b] = x[b, argmax(ids[b])]`. If the largest id occurs several times, the first counts.

    CLIP pools this way, because its end-of-text token has the largest id. With a mask, use `pool_tokens("last")`.
    """

    def __init__(self, mode: str) -> None:
        super().__init__()

    def forward(self, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return x.gather(1, ids.argmax(1)[:, None, None].expand(-1, 1, x.shape[2])).squeeze(1)

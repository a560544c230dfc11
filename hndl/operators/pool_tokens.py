from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, Advice, Arg, Example, NodeView, operator
from ._sequence_references import real_rows
from ._token_axis import sequence_advice


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("x") == 4:
        yield Advice("an image is pooled with global_avg_pool()")
    elif s.failed and s.rank("x") == 2 and s.dtype("x") != "int64":
        yield Advice(f"{s.show('x')} has no token axis left to pool, so leave pool_tokens out")
    else:
        yield from sequence_advice(s)


def _reference(module: PoolTokens) -> Callable[..., torch.Tensor]:
    def pool(row: torch.Tensor) -> torch.Tensor:
        return {"mean": row.sum(0) / len(row), "first": row[0], "last": row[-1], "max": row.max(0).values}[module.mode]

    return lambda x, mask=None: torch.stack([pool(row) if len(row) else row.sum(0) for row in real_rows(x, mask)])


@operator(
    "pool_tokens",
    summary="Reduce a sequence to one vector.",
    shape="x[B, T, D], mask?[B, T]:any -> out[B, D]",
    args={"mode": Arg(str, "mean", choices=("mean", "first", "last", "max"), help="How the tokens become one.")},
    examples=[
        Example("pool_tokens()\nlinear()", ("B", "T", 16), ("B", 2)),
        Example('cls_token()\npool_tokens("first")', ("B", 9, 16)),
        Example(
            'pool_tokens("last", mask=mask)',
            {"x": ("B", "T", 16), "mask": ("B", "T")},
            note="The last real token, wherever the padding is.",
            input_dtype={"mask": "bool"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=_advice,
    reference=_reference,
    known_as=("GlobalAveragePooling1D", "GlobalAvgPool1D", "mean_pool"),
)
class PoolTokens(nn.Module):
    """The mean or the maximum of each feature over axis 1, or the first or last token.

    With `mask`, where nonzero marks a real token, only real tokens count: `"first"` and `"last"` read the first and
    last real one. A row with no real token gives zeros.
    """

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        if mask is None:
            if self.mode in ("first", "last"):
                return x[:, 0 if self.mode == "first" else -1]
            return x.mean(1) if self.mode == "mean" else x.amax(1)
        padding = (mask == 0).unsqueeze(-1)
        count = (~padding).sum(1)
        if self.mode == "mean":
            # A half-precision sum would overflow long before the mean does.
            total = x.masked_fill(padding, 0).sum(1, dtype=torch.promote_types(x.dtype, torch.float32))
            return (total / count.clamp(min=1)).to(x.dtype)
        if self.mode == "max":
            pooled = x.masked_fill(padding, -torch.inf).amax(1)
        else:
            # The token's index is the number of positions at which it has not been reached yet.
            seen = (~padding).cumsum(1)
            wanted = count if self.mode == "last" else count.clamp(max=1)
            index = (seen < wanted.unsqueeze(1)).sum(1, keepdim=True)
            pooled = x.gather(1, index.expand(-1, -1, x.shape[2])).squeeze(1)
        return pooled.masked_fill(count == 0, 0)

    def extra_repr(self) -> str:
        return repr(self.mode)

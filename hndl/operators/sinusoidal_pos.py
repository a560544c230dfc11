from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, Example, operator
from ._sequence_references import row_by_row
from ._token_axis import sequence_advice
from .sinusoidal_embed import MAX_PERIOD


def _reference(module: SinusoidalPos) -> Callable[..., torch.Tensor]:
    def entry(position: int, feature: int, width: int) -> float:
        wave = math.cos if feature % 2 else math.sin
        return wave(position / module.max_period ** (feature // 2 * 2 / width))

    def add_table(row: torch.Tensor) -> torch.Tensor:
        length, width = row.shape
        return row + row.new_tensor([[entry(t, i, width) for i in range(width)] for t in range(length)])

    return lambda x, mask=None: row_by_row(add_table, x, mask, x)


@operator(
    "sinusoidal_pos",
    identity="hndl.sinusoidal_pos",
    summary="Add the Transformer's fixed sines and cosines for each position.",
    shape="x[B, T, D], mask?[B, T]:any -> out[B, T, D]",
    args={"max_period": MAX_PERIOD},
    examples=[
        Example("embedding(100, 16)\nsinusoidal_pos()", ("B", "T"), note="For any length.", input_dtype="int64"),
        Example(
            "sinusoidal_pos(mask=mask)",
            {"x": ("B", "T", 7), "mask": ("B", "T")},
            note="Positions are counted over the real tokens.",
            input_dtype={"mask": "bool"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=sequence_advice,
    reference=_reference,
    known_as=("PositionalEncoding", "SinusoidalPositionalEncoding"),
    hints={
        "SinePositionEncoding": "use sinusoidal_pos(), which also adds the table to its input",
        "max_len=": "sinusoidal_pos serves any length, so leave max_len out",
    },
)
class SinusoidalPos(nn.Module):
    """`out[b, t, 2i] = x[b, t, 2i] + sin(a)` and `out[b, t, 2i + 1] = x[b, t, 2i + 1] + cos(a)`, with
    `a = t * max_period ** (-2i / D)` (Vaswani et al. 2017). There are no parameters, and no limit on the length.

    The paper first multiplies its embeddings by `sqrt(D)`; write `scale` for that. The angles are never held in half
    precision. With `mask`, where nonzero marks a real token, the first real token has position 0 wherever it stands,
    and nothing is added to padding.
    """

    def __init__(self, max_period: float, *, D: int) -> None:
        super().__init__()
        self.max_period = max_period
        self.width = D

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        exact = torch.promote_types(x.dtype, torch.float32)
        even = torch.arange(0, self.width, 2, dtype=exact, device=x.device)
        frequencies = torch.exp(even * (-math.log(self.max_period) / self.width))
        positions = torch.arange(x.shape[1], device=x.device) if mask is None else (mask != 0).cumsum(1) - 1
        angles = positions.to(exact).unsqueeze(-1) * frequencies
        table = torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., : self.width]
        if mask is not None:
            table = table.masked_fill((mask == 0).unsqueeze(-1), 0)
        return x + table.to(x.dtype)

    def extra_repr(self) -> str:
        return f"max_period={self.max_period}"

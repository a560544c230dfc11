from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD_WITH_MASK, Advice, Arg, Example, NodeView, operator
from ._relations import fixed_axis
from ._sequence_references import row_by_row
from ._token_axis import sequence_advice


def _relation(s: NodeView) -> None:
    length = s.axis("x", 1)
    most = s.args["max_len"]
    if most is None:
        remedy = "write the length of the longest sequence, as in pos_embed(1024)"
        fixed_axis(s, "x", 1, "weight", remedy)
        s.arg("max_len", length, because=[("x", 1)])
        return
    message = f"pos_embed has positions for {most} tokens, but {s.show('x')} has {length}"
    s.require(length, "<=", most, message, because=["max_len", ("x", 1)])


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from sequence_advice(s)
    most = s.args["max_len"]
    if s.failed and most and s.rank("x") == 3 and isinstance(length := s.axis("x", 1), int) and length > most:
        yield Advice(f"raise max_len to {length}", arguments={"max_len": length}, likely=True)


def _reference(module: PosEmbed) -> Callable[..., torch.Tensor]:
    return lambda x, mask=None: row_by_row(lambda row: row + module.weight[: len(row)], x, mask, x)


@operator(
    "pos_embed",
    summary="Add a learned vector for each position.",
    shape="x[B, T, D], mask?[B, T]:any -> out[B, T, D]",
    relation=_relation,
    shape_text="T is at most `max_len`, which is T if it is left out and T is a fixed size.",
    args={
        "max_len": Arg(
            int,
            inferable=True,
            min=1,
            known_as=("max_length", "max_position_embeddings", "sequence_length"),
            help="The length of the longest sequence.",
        )
    },
    examples=[
        Example("embedding(100, 16)\npos_embed(64)", ("B", "T"), note="The plan needs T <= 64.", input_dtype="int64"),
        Example("patch_embed(16, 4)\npos_embed()", ("B", 3, 12, 12), note="One position for each patch."),
        Example(
            "pos_embed(64, mask=mask)",
            {"x": ("B", "T", 16), "mask": ("B", "T")},
            note="Positions are counted over the real tokens.",
            input_dtype={"mask": "bool"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=_advice,
    reference=_reference,
    known_as=("PositionEmbedding", "PositionalEmbedding"),
)
class PosEmbed(nn.Module):
    """`out[b, t] = x[b, t] + weight[t]`, with `weight` of shape `[max_len, D]`, drawn with a deviation of 0.02.

    With `mask`, where nonzero marks a real token, the first real token has position 0 wherever it stands, and nothing
    is added to padding. The padded length must still be at most `max_len`.
    """

    def __init__(self, max_len: int, *, D: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(max_len, D), std=0.02))

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        if mask is None:
            return x + self.weight.narrow(0, 0, x.shape[1])
        real = mask != 0
        positions = (real.cumsum(1) - 1).clamp(min=0)
        return x + F.embedding(positions, self.weight).masked_fill(~real.unsqueeze(-1), 0)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))

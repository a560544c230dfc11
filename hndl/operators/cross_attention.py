from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..operator import STANDARD_WITH_MASK, Example, operator
from . import _heads
from . import _sequence_references as plain
from ._attention import Projected, attend, without_padding


def _reference(module: CrossAttention) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, context: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        sources = context if mask is None else [row[real.bool()] for row, real in zip(context, mask)]
        return torch.stack([plain.attention(module, row, source) for row, source in zip(x, sources)])

    return run


@operator(
    "cross_attention",
    summary="Let each token read a second sequence through multi-head attention.",
    shape="x[B, T, D], context[B, S, D_ctx], mask?[B, S]:any -> out[B, T, D]",
    relation=_heads.split_width,
    shape_text="`heads` divides D unless `head_dim` is set.",
    args={
        "heads": _heads.HEADS,
        "bias": _heads.BIAS,
        "dropout": _heads.DROPOUT,
        "qkv_bias": _heads.QKV_BIAS,
        "out_bias": _heads.OUT_BIAS,
        "kv_heads": _heads.KV_HEADS,
        "head_dim": _heads.HEAD_DIM,
        "qk_norm": _heads.QK_NORM,
        "logit_softcap": _heads.LOGIT_SOFTCAP,
        "eps": _heads.EPS,
    },
    examples=[
        Example("cross_attention(x, text, 4)", {"x": ("B", 10, 32), "text": ("B", 7, 24)}),
        Example(
            'cross_attention(4, context=text, mask=mask, kv_heads=1, qk_norm="l2_norm")',
            {"x": ("B", "T", 16), "text": ("B", "S", 24), "mask": ("B", "S")},
            note="The mask marks the real tokens of the context.",
            input_dtype={"mask": "int64"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("EncoderDecoderAttention",),
    hints={
        ",": "cross_attention returns its output alone, without the weights",
    },
)
class CrossAttention(Projected):
    """`out = o_proj(softmax(q kᵀ / sqrt(head_dim)) v)`, with queries from `x` and keys and values from `context`.

    Both are `[B, tokens, features]`, and may differ in length and width. The parameters are those of `attention`:
    `q_proj`, `k_proj`, `v_proj`, `o_proj`, `q_norm` and `k_norm`. `dropout` acts on the attention weights, in training
    only.

    `mask` is nonzero at the real tokens of the context; the others have no effect, whatever they hold. Where a row has
    none, nothing is read, and the output is the bias of `o_proj`.
    """

    def __init__(self, heads: int, *, D: int, D_ctx: int, **shared: Any) -> None:
        super().__init__(D, D_ctx, heads, **shared)

    def forward(self, x: torch.Tensor, context: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        q, k, v = self.project(x, without_padding(context, mask))
        visible = filled = None
        if mask is not None:
            # A softmax over nothing is NaN, so an empty row looks at its padding and its result is discarded.
            filled = (mask != 0).any(1, keepdim=True)
            visible = ((mask != 0) | ~filled)[:, None, None, :]
        dropout = self.dropout if self.training else 0.0
        group = self.heads // self.kv_heads
        out = attend(q, k, v, visible=visible, dropout=dropout, softcap=self.logit_softcap, group=group)
        return self.o_proj(without_padding(out, filled))

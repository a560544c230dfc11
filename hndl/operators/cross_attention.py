from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..operator import STANDARD_WITH_MASK, Example, NodeView, operator
from . import _heads
from . import _sequence_references as plain
from ._attention import Projected, attend, without_padding


def _relation(s: NodeView) -> None:
    _heads.split_width(s)
    _heads.check_attn_mask(s)


def _reference(module: CrossAttention) -> Callable[..., torch.Tensor]:
    def run(
        x: torch.Tensor, context: torch.Tensor, mask: torch.Tensor | None = None, attn_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        rows = []
        for index, row in enumerate(x):
            real = slice(None) if mask is None else mask[index] != 0
            pairs = None if attn_mask is None else attn_mask[index][..., real]
            rows.append(plain.attention(module, row, context[index, real], attn_mask=pairs))
        return torch.stack(rows)

    return run


@operator(
    "cross_attention",
    summary="Let each token read a second sequence through multi-head attention.",
    shape="x[B, T, D], context[B, S, D_ctx], mask?[B, S]:any, attn_mask?[B, ..., T, S]:any -> out[B, T, D]",
    relation=_relation,
    shape_text="`heads` divides D unless `head_dim` is set. `attn_mask` is `[B, T, S]` or `[B, heads or 1, T, S]`.",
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
        Example(
            "cross_attention(2, context=text, attn_mask=allowed)",
            {"x": ("B", "T", 16), "text": ("B", "S", 24), "allowed": ("B", "T", "S")},
            note="Each token reads only where its row is True.",
            input_dtype={"allowed": "bool"},
        ),
    ],
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("EncoderDecoderAttention",),
    hints={
        **_heads.ATTN_MASK_HINTS,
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

    `attn_mask` has a value for each query and key, and applies on top of `mask`. A float one is added to the scores. A
    bool one is True where a query may look, as in `F.scaled_dot_product_attention`, which is the opposite of
    `nn.MultiheadAttention`'s. A query that sees no key reads nothing.
    """

    def __init__(self, heads: int, *, D: int, D_ctx: int, **shared: Any) -> None:
        super().__init__(D, D_ctx, heads, **shared)

    def forward(
        self,
        x: torch.Tensor,
        context: torch.Tensor,
        mask: torch.Tensor | None = None,
        attn_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        # The keys and the values would each keep a copy of a transposed context for the backward pass.
        q, k, v = self.project(x, without_padding(context, mask).contiguous())
        visible = filled = None
        if mask is not None and attn_mask is not None:
            visible = (mask != 0)[:, None, None, :]
        elif mask is not None:
            # A softmax over nothing is NaN, so an empty row looks at its padding and its result is discarded.
            filled = (mask != 0).any(1, keepdim=True)
            visible = ((mask != 0) | ~filled)[:, None, None, :]
        dropout = self.dropout if self.training else 0.0
        group = self.heads // self.kv_heads
        out = attend(
            q, k, v, visible=visible, attn_mask=attn_mask, dropout=dropout, softcap=self.logit_softcap, group=group
        )
        return self.o_proj(without_padding(out, filled))

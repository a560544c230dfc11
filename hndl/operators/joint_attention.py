from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from . import _heads
from . import _sequence_references as plain
from ._attention import attend, head_norm, split_heads


def _reference(module: JointAttention) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
    def run(x: torch.Tensor, context: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        def joined(part: str, head: int) -> torch.Tensor:
            streams = []
            for stream, tokens in (("c", context), ("x", x)):
                own = plain.affine(getattr(module, f"{stream}_{part}_proj"), tokens).chunk(module.heads, -1)[head]
                streams.append(own if part == "v" else plain.normalized(getattr(module, f"{stream}_{part}_norm"), own))
            return torch.cat(streams, 1)

        heads = [[joined(part, head) for part in "qkv"] for head in range(module.heads)]
        out = torch.cat([plain.weighted(q @ k.mT / math.sqrt(q.shape[2]), v) for q, k, v in heads], 2)
        count = context.shape[1]
        return plain.affine(module.x_out_proj, out[:, count:]), plain.affine(module.c_out_proj, out[:, :count])

    return run


@operator(
    "joint_attention",
    summary="Attend over two sequences at once, each with projections of its own.",
    shape="x[B, T_x, D_x], context[B, T_c, D_c] -> out[B, T_x, D_x], ctx_out[B, T_c, D_c]",
    relation=_heads.split_width,
    shape_text="`heads` divides D_x unless `head_dim` is set.",
    args={
        "heads": _heads.HEADS,
        "head_dim": replace(_heads.HEAD_DIM, help="The width of a head; 0 is the width of `x` divided by `heads`."),
        "qk_norm": _heads.QK_NORM,
        "bias": _heads.BIAS,
        "dropout": _heads.DROPOUT,
        "eps": _heads.EPS,
    },
    examples=[
        Example(
            'a, b = joint_attention(image, text, 4, qk_norm="rms_norm")\nconcat(a, linear(b))',
            {"image": ("B", "T", 32), "text": ("B", 7, 24)},
            note="Image and text tokens read each other, and keep their own widths.",
        )
    ],
    category="sequence",
    capabilities=STANDARD,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("MMDiTAttention", "DoubleStreamAttention"),
)
class JointAttention(nn.Module):
    """MMDiT's attention (Esser et al., 2024): one `softmax(q kᵀ / sqrt(head_dim)) v` over the tokens of both inputs.

    Both are `[B, tokens, features]`, and may differ in length and width. It returns `(out, ctx_out)`, shaped like `x`
    and `context`, and so clears the current tensor.

    `x` has the parameters `x_q_proj`, `x_k_proj`, `x_v_proj` and `x_out_proj`, and with `qk_norm="rms_norm"` also
    `x_q_norm` and `x_k_norm`. Those of `context` start with `c_`. `dropout` acts on the attention weights, in training
    only.
    """

    def __init__(
        self, heads: int, head_dim: int, qk_norm: str, bias: bool, dropout: float, eps: float, *, D_x: int, D_c: int
    ) -> None:
        super().__init__()
        self.heads = heads
        self.head_dim = head_dim or D_x // heads
        self.dropout = dropout
        inner = heads * self.head_dim

        self.x_q_proj = nn.Linear(D_x, inner, bias)
        self.x_k_proj = nn.Linear(D_x, inner, bias)
        self.x_v_proj = nn.Linear(D_x, inner, bias)
        self.x_q_norm = head_norm(qk_norm, self.head_dim, eps)
        self.x_k_norm = head_norm(qk_norm, self.head_dim, eps)
        self.x_out_proj = nn.Linear(inner, D_x, bias)

        self.c_q_proj = nn.Linear(D_c, inner, bias)
        self.c_k_proj = nn.Linear(D_c, inner, bias)
        self.c_v_proj = nn.Linear(D_c, inner, bias)
        self.c_q_norm = head_norm(qk_norm, self.head_dim, eps)
        self.c_k_norm = head_norm(qk_norm, self.head_dim, eps)
        self.c_out_proj = nn.Linear(inner, D_c, bias)

    def forward(self, x: torch.Tensor, context: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x_q, x_k, x_v = (split_heads(layer(x), self.heads) for layer in (self.x_q_proj, self.x_k_proj, self.x_v_proj))
        c_q, c_k, c_v = (
            split_heads(layer(context), self.heads) for layer in (self.c_q_proj, self.c_k_proj, self.c_v_proj)
        )
        q = torch.cat([self.x_q_norm(x_q), self.c_q_norm(c_q)], 2)
        k = torch.cat([self.x_k_norm(x_k), self.c_k_norm(c_k)], 2)
        v = torch.cat([x_v, c_v], 2)
        out = attend(q, k, v, dropout=self.dropout if self.training else 0.0)
        x_out, c_out = out.split([x.shape[1], context.shape[1]], 1)
        return self.x_out_proj(x_out), self.c_out_proj(c_out)

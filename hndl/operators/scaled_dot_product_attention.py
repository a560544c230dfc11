from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import same
from ..values import FLOAT_DTYPES
from . import _heads
from ._attention import as_offsets


def _relation(s: NodeView) -> None:
    rank = s.rank("q")
    if "attn_mask" not in s.inputs or rank is None:
        return
    if s.rank("attn_mask") not in (None, rank):
        message = f"attn_mask must have as many axes as {s.show('q')}, but is {s.show('attn_mask')}"
        s.error("E_CONSTRAINT", message, help="add axes of size 1, as in mask[:, None, None, :] for a mask of the keys")
    s.rank("attn_mask", rank)
    for axis in range(1, rank):
        port, source = ("k", rank - 2) if axis == rank - 1 else ("q", axis)
        size = s.axis("attn_mask", axis)
        if size is None and s.settled():
            s.same(port, source, "attn_mask", axis)
        elif not same(size, 1):
            message = f"attn_mask {s.show('attn_mask')} does not fit {s.show(port)} on its axis {axis}"
            remedy = "its last two axes are the queries and the keys; only an axis of size 1 stretches"
            s.require(
                size, "==", s.axis(port, source), message, because=[("attn_mask", axis), (port, source)], help=remedy
            )
    dtype = s.dtype("attn_mask")
    if dtype not in (None, "bool", *FLOAT_DTYPES):
        remedy = 'cast("bool") makes nonzero mean "may look"; a floating-point attn_mask is added to the scores'
        s.error("E_DTYPE", f"attn_mask must be bool or floating point, not {dtype}", help=remedy)


def _reference(module: ScaledDotProductAttention) -> Callable[..., torch.Tensor]:
    def run(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, attn_mask: torch.Tensor | None = None) -> torch.Tensor:
        scores = torch.einsum("...td,...sd->...ts", q, k) * (module.scale or q.shape[-1] ** -0.5)
        visible = torch.ones_like(scores, dtype=torch.bool)
        if module.causal:
            visible = visible.tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            visible = visible & attn_mask
        elif attn_mask is not None:
            scores = scores + attn_mask
        weights = scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1) * visible
        return F.dropout(weights, module.dropout, module.training) @ v

    return run


@operator(
    "scaled_dot_product_attention",
    identity="hndl.scaled_dot_product_attention",
    summary="Mix values by how well their keys match each query, with no projections.",
    shape="q[B, ..., N, K], k[B, ..., M, K], v[B, ..., M, V], attn_mask?:any -> out[B, ..., N, V]",
    relation=_relation,
    shape_text="`attn_mask` is `[B, ..., N, M]`, where a size of 1 stretches.",
    args={
        "causal": _heads.CAUSAL,
        "dropout": _heads.DROPOUT,
        "scale": Arg(float, 0.0, positional=False, help="What the scores are multiplied by; 0 is `1 / sqrt(K)`."),
    },
    examples=[
        Example(
            'qkv = rearrange(linear(48), "b t (three heads d) -> b three heads t d", three=3, heads=2)\n'
            "scaled_dot_product_attention(qkv[:, 0], qkv[:, 1], qkv[:, 2], causal=True)\n"
            'rearrange("b heads t d -> b t (heads d)")',
            ("B", "T", 16),
            note="Two heads, written out.",
        ),
        Example(
            "scaled_dot_product_attention(x, x, x, attn_mask=parameter(x, 1, 6), scale=1)",
            ("B", 6, 8),
            note="A learned score for each key.",
        ),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("sdpa", "dot_product_attention"),
)
class ScaledDotProductAttention(nn.Module):
    """`out = softmax(q kᵀ * scale + attn_mask) v`, by PyTorch's fused kernel. It has no parameters; `attention` is the
    whole layer.

    A float `attn_mask` is added to the scores and gets gradients. A bool one is True where a query may look. With
    `causal`, query `i` sees only the keys up to `i`, whatever the mask says. `dropout` acts in training only.
    """

    def __init__(self, causal: bool, dropout: float, scale: float) -> None:
        super().__init__()
        self.causal = causal
        self.dropout = dropout
        self.scale = scale

    def forward(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, attn_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        causal = self.causal
        if attn_mask is not None:
            attn_mask = as_offsets(attn_mask, q.dtype)
            if causal:  # the kernel takes a mask or `causal`, not both
                later = torch.arange(q.shape[-2], device=q.device)[:, None] < torch.arange(k.shape[-2], device=q.device)
                attn_mask = torch.where(later, -torch.inf, attn_mask)
                causal = False
        dropout = self.dropout if self.training else 0.0
        return F.scaled_dot_product_attention(q, k, v, attn_mask, dropout, causal, scale=self.scale or None)

    def extra_repr(self) -> str:
        return f"causal={self.causal}, dropout={self.dropout}, scale={self.scale}"

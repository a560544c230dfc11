"""The one implementation of softmax attention, and the projections around it."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ._normalization import widened
from ._rotary import Rotary
from ._token_layers import RootMeanSquare, projection


def split_heads(x: torch.Tensor, heads: int) -> torch.Tensor:
    """`[B, T, heads * d]` to `[B, heads, T, d]`."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def without_padding(x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Zero the padded tokens. Hiding them is not enough: a weight of 0 times NaN is NaN."""
    return x if mask is None else x.masked_fill((mask == 0)[..., None], 0)


def head_norm(kind: str, width: int, eps: float, zero_centered: bool = False) -> nn.Module:
    # Unit vectors would leave the scores within 1 / sqrt(d) of zero, and so the attention almost uniform. The
    # length sqrt(d), which is an RMS norm with no weight, keeps their usual range.
    return nn.Identity() if kind == "none" else RootMeanSquare(width, eps, kind == "rms_norm", zero_centered)


def relative_positions(table: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """The scores `[1, heads, T, T]` between the cells of a grid, from Swin's table of one row for each offset."""
    cells = torch.arange(rows * columns, device=table.device)
    # Numbered on a grid as wide as the table's, two cells differ by their offset's distance from its centre.
    places = cells // columns * (2 * columns - 1) + cells % columns
    return table.T[None, :, places[:, None] - places + table.shape[0] // 2]


def _additive(attn_mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """What a bool or float `attn_mask` adds to the scores, `[B, heads or 1, T, S]`."""
    if isinstance(attn_mask, torch.fx.Proxy):  # its dtype and rank are known only when the traced graph runs
        return attn_mask.tracer.create_proxy("call_function", _additive, (attn_mask, dtype), {})
    return as_offsets(attn_mask.unsqueeze(1) if attn_mask.ndim == 3 else attn_mask, dtype)


def as_offsets(attn_mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A float mask as it is, and a bool one as 0 where it is True and minus infinity elsewhere."""
    if isinstance(attn_mask, torch.fx.Proxy):
        return attn_mask.tracer.create_proxy("call_function", as_offsets, (attn_mask, dtype), {})
    if attn_mask.dtype == torch.bool:
        return torch.zeros_like(attn_mask, dtype=dtype).masked_fill(~attn_mask, -torch.inf)
    return attn_mask.to(dtype)


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool = False,
    visible: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    attn_mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    softcap: float = 0.0,
    scale: float | None = None,
    group: int = 1,
) -> torch.Tensor:
    """Attend over `[B, heads, T, d]` tensors and join the heads.

    `group` query heads share each head of `k` and `v`. `bias` is added before `softcap`, and `attn_mask` after it.
    With `attn_mask`, a query that sees no key gives zeros. Without it, `visible` must leave every query a key.
    """
    if group > 1:
        # enable_gqa would save this copy, but with a mask or in float32 it rules out the fused CUDA kernels.
        k = k.repeat_interleave(group, 1)
        v = v.repeat_interleave(group, 1)
    is_masked = visible is not None or bias is not None or attn_mask is not None
    if causal and (softcap or is_masked):  # the kernel takes a mask or `causal`, not both
        order = torch.arange(q.shape[2], device=q.device)
        past = order[:, None] >= order
        visible = past if visible is None else visible & past
        causal = False
    offsets = blind = None
    if attn_mask is not None:
        offsets = _additive(attn_mask, q.dtype)
        if visible is not None:
            offsets = torch.where(visible, offsets, -torch.inf)
            visible = None
        # A softmax over nothing is NaN, so such a query looks everywhere and its result is discarded.
        blind = (offsets == -torch.inf).all(-1, keepdim=True)
        offsets = offsets.masked_fill(blind, 0)
    if softcap:  # no fused kernel changes the scores
        scores = widened(q) @ widened(k).transpose(2, 3) * (scale or q.shape[3] ** -0.5)
        if bias is not None:
            scores = scores + bias
        scores = softcap * torch.tanh(scores / softcap)
        if offsets is not None:
            scores = scores + offsets
        if visible is not None:
            scores = scores.masked_fill(~visible, -torch.inf)
        out = F.dropout(scores.softmax(-1), dropout).to(v.dtype) @ v
    else:
        if offsets is not None:
            bias = offsets if bias is None else bias + offsets
        mask = visible
        if bias is not None:
            mask = bias if visible is None else torch.where(visible, bias, -torch.inf)
            mask = mask.to(q.dtype)
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=dropout, is_causal=causal, scale=scale)
    if blind is not None:
        out = out.masked_fill(blind, 0)
    return out.transpose(1, 2).flatten(2)


class Projected(nn.Module):
    """The parameters of multi-head attention from a sequence of `width` features to one of `source_width`."""

    def __init__(
        self,
        width: int,
        source_width: int,
        heads: int,
        *,
        kv_heads: int,
        head_dim: int,
        bias: bool,
        qkv_bias: bool,
        out_bias: bool,
        qk_norm: str,
        eps: float,
        dropout: float,
        logit_softcap: float,
        equalized: bool = False,
        zero_centered: bool = False,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.kv_heads = kv_heads or heads
        self.head_dim = head_dim or width // heads
        self.dropout = dropout
        self.logit_softcap = logit_softcap
        self.q_proj = projection(width, heads * self.head_dim, bias and qkv_bias, equalized)
        self.k_proj = projection(source_width, self.kv_heads * self.head_dim, bias and qkv_bias, equalized)
        self.v_proj = projection(source_width, self.kv_heads * self.head_dim, bias and qkv_bias, equalized)
        self.o_proj = projection(heads * self.head_dim, width, bias and out_bias, equalized)
        self.q_norm = head_norm(qk_norm, self.head_dim, eps, zero_centered)
        self.k_norm = head_norm(qk_norm, self.head_dim, eps, zero_centered)

    def project(self, x: torch.Tensor, source: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return (
            self.q_norm(split_heads(self.q_proj(x), self.heads)),
            self.k_norm(split_heads(self.k_proj(source), self.kv_heads)),
            split_heads(self.v_proj(source), self.kv_heads),
        )


class SelfAttention(Projected):
    def __init__(
        self, width: int, heads: int, *, causal: bool, window_size: int, rotary: Rotary | None, **projected: Any
    ) -> None:
        super().__init__(width, width, heads, **projected)
        self.causal = causal
        self.window_size = window_size
        self.rotary = rotary

    def position_bias(self) -> torch.Tensor | None:
        """What is added to the scores, `[1, heads, T, T]`."""
        return None

    def forward(
        self, x: torch.Tensor, mask: torch.Tensor | None = None, attn_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        # Each projection would keep its own copy of a transposed input for the backward pass.
        x = without_padding(x, mask).contiguous()
        q, k, v = self.project(x, x)
        real = None if mask is None else mask != 0
        # Counting real tokens only gives each the position that it would have without the padding.
        positions = None if real is None else real.cumsum(1) - 1
        if self.rotary is not None:
            q, k = self.rotary(q, k, positions=positions)
        visible = self._visible(x, real, positions)
        if attn_mask is not None and real is not None and visible is not None:
            visible = visible & real[:, None, :, None]  # a padded query's row of attn_mask may hold NaN
        out = attend(
            q,
            k,
            v,
            causal=self.causal,
            visible=visible,
            bias=self.position_bias(),
            attn_mask=attn_mask,
            dropout=self.dropout if self.training else 0.0,
            softcap=self.logit_softcap,
            group=self.heads // self.kv_heads,
        )
        return without_padding(self.o_proj(out), mask)

    def _visible(
        self, x: torch.Tensor, real: torch.Tensor | None, positions: torch.Tensor | None
    ) -> torch.Tensor | None:
        """Which keys each query may see, by the window and the padding. `None` is all of them."""
        near = None
        if self.window_size:
            if positions is None:
                positions = torch.arange(x.shape[1], device=x.device)[None]
            queries = positions[:, None, :, None]
            keys = positions[:, None, None, :]
            near = (keys > queries - self.window_size) & (keys < queries + self.window_size)
        if real is None:
            return near
        # A softmax over nothing is NaN, so a query whose result will be discarded may look anywhere.
        if near is None and not self.causal:
            return (real | ~real.any(1, keepdim=True))[:, None, None, :]
        seen = real[:, None, None, :]
        return (seen if near is None else seen & near) | ~real[:, None, :, None]

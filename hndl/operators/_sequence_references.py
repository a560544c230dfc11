"""Slow, plain statements of attention and its parts, for the operators' `reference`. They share no code with them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: x * (x > 0),
    "silu": lambda x: x / (1 + torch.exp(-x)),
    "quick_gelu": lambda x: x / (1 + torch.exp(-1.702 * x)),
}


def _plus_bias(layer: Any, x: torch.Tensor) -> torch.Tensor:
    return x if layer.bias is None else x + layer.bias


def affine(layer: Any, x: torch.Tensor) -> torch.Tensor:
    return _plus_bias(layer, x @ layer.weight.T * getattr(layer, "gain", 1))


def mlp(module: Any, x: torch.Tensor) -> torch.Tensor:
    activation = _ACTIVATIONS[module.activation]
    up = affine(module.up, x)
    hidden = activation(up) if module.gate is None else up * activation(affine(module.gate, x))
    return affine(module.down, hidden)


def normalized(norm: Any, x: torch.Tensor) -> torch.Tensor:
    if isinstance(norm, torch.nn.Identity):
        return x
    if isinstance(norm, torch.nn.LayerNorm):
        x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + norm.eps).sqrt()
        return _plus_bias(norm, x * norm.weight)
    x = torch.cat(
        [part / ((part**2).mean(-1, keepdim=True) + norm.eps).sqrt() for part in x.chunk(norm.groups, -1)], -1
    )
    if norm.weight is None:
        return x
    return x * (1 + norm.weight if norm.zero_centered else norm.weight)


def _frequencies(rotary: Any, width: int, length: int) -> list[float]:
    theta = rotary.theta
    scale = rotary.scale
    original = rotary.original_length
    if rotary.scaling == "ntk" and length > original and width > 2:
        theta *= (scale * length / original - scale + 1) ** (width / (width - 2))
    found = []
    for pair in range(width // 2):
        frequency = theta ** (-2 * pair / width)
        kept = 0.0 if rotary.scaling == "linear" else 1.0
        if rotary.scaling == "llama3":
            kept = (original * frequency / math.tau - 1) / 3
        elif rotary.scaling == "yarn":
            fast, slow = (width / 2 * math.log(original / (math.tau * turns), theta) for turns in (32, 1))
            low = max(math.floor(fast), 0)
            high = min(math.ceil(slow), width - 1)
            kept = 1 - (pair - low) / (high - low or 0.001)
        kept = min(max(kept, 0), 1)
        found.append(kept * frequency + (1 - kept) * frequency / scale)
    return found


def rotated(rotary: Any, x: torch.Tensor) -> torch.Tensor:
    """One head, `[..., T, d]`, times a rotation matrix for each position."""
    if rotary is None:
        return x
    length, width = x.shape[-2:]
    rows, columns = rotary.grid
    matrices = torch.zeros(length, width, width)
    for t in range(length):
        places = [(t // columns, rows), (t % columns, columns)] if columns else [(t, length)]
        angles = [at * f for at, extent in places for f in _frequencies(rotary, width // len(places), extent)]
        for i, angle in enumerate(angles):
            j = i + width // 2
            matrices[t, i, i] = matrices[t, j, j] = math.cos(angle)
            matrices[t, j, i] = math.sin(angle)
            matrices[t, i, j] = -math.sin(angle)
    gain = 1 + math.log(rotary.scale) / 10 if rotary.scaling == "yarn" else 1
    return gain * torch.einsum("tij,...tj->...ti", matrices.to(x), x)


def weighted(scores: torch.Tensor, values: torch.Tensor, causal: bool = False, window: int = 0) -> torch.Tensor:
    """Each query's softmax average of the values within its reach."""
    rows = []
    for query in range(scores.shape[-2]):
        start = 0
        stop = scores.shape[-1]
        if window:
            start = max(query - window + 1, 0)
            stop = query + window
        if causal:
            stop = query + 1
        reached = scores[..., query, start:stop, None]
        weights = torch.zeros_like(reached) if reached.isneginf().all() else reached.softmax(-2)
        rows.append((weights * values[..., start:stop, :]).sum(-2))
    return torch.stack(rows, -2)


def attention(
    module: Any,
    x: torch.Tensor,
    source: torch.Tensor,
    bias: torch.Tensor | None = None,
    attn_mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """One unpadded example, a head at a time."""
    queries = affine(module.q_proj, x).chunk(module.heads, -1)
    keys = affine(module.k_proj, source).chunk(module.kv_heads, -1)
    values = affine(module.v_proj, source).chunk(module.kv_heads, -1)
    # Cross-attention has none of these.
    rotary = getattr(module, "rotary", None)
    causal = getattr(module, "causal", False)
    window = getattr(module, "window_size", 0)

    heads = []
    for head, query in enumerate(queries):
        shared = head * module.kv_heads // module.heads
        q = rotated(rotary, normalized(module.q_norm, query))
        k = rotated(rotary, normalized(module.k_norm, keys[shared]))
        scores = q @ k.T / math.sqrt(q.shape[-1])
        if bias is not None:
            scores = scores + bias[head]
        if cap := module.logit_softcap:
            scores = cap * (scores / cap).tanh()
        if attn_mask is not None:
            own = attn_mask.expand(module.heads, -1, -1)[head]
            scores = scores + (own if own.is_floating_point() else own.to(scores).log())
        heads.append(weighted(scores, values[shared], causal, window))
    return affine(module.o_proj, torch.cat(heads, -1))


def real_rows(x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
    """Each example's real tokens, `[length, D]`."""
    return list(x) if mask is None else [row[flags != 0] for row, flags in zip(x, mask)]


def row_by_row(
    function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, mask: torch.Tensor | None, filler: torch.Tensor
) -> torch.Tensor:
    """Apply `function` to each example's real tokens alone. Padded positions are taken from `filler`."""
    out = filler.clone()
    for index, row in enumerate(real_rows(x, mask)):
        if len(row):
            out[index, slice(None) if mask is None else mask[index] != 0] = function(row)
    return out


def on_real_tokens(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Run `function` on each example with its padding cut out, and leave zeros in the padding's place."""
    return lambda x, mask=None: row_by_row(function, x, mask, torch.zeros_like(x))


def on_real_pairs(function: Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor]) -> Callable[..., torch.Tensor]:
    """As `on_real_tokens`, and `function` also gets the part of `attn_mask` that is between real tokens."""

    def run(x: torch.Tensor, mask: torch.Tensor | None = None, attn_mask: torch.Tensor | None = None) -> torch.Tensor:
        out = torch.zeros_like(x)
        for index, row in enumerate(real_rows(x, mask)):
            real = slice(None) if mask is None else mask[index] != 0
            pairs = None if attn_mask is None else attn_mask[index][..., real, :][..., real]
            if len(row):
                out[index, real] = function(row, pairs)
        return out

    return run


def convolved(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """SiLU of a causal depthwise convolution over `[B, T, C]`."""
    out = _plus_bias(layer, torch.zeros_like(x))
    for lag, tap in enumerate(layer.weight[:, 0].T.flip(0)[: x.shape[1]]):
        out = out + tap * torch.cat([torch.zeros_like(x[:, :lag]), x[:, : x.shape[1] - lag]], 1)
    return _ACTIVATIONS["silu"](out)

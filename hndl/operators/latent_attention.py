from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from . import _heads, _rotary
from . import _sequence_references as plain
from ._attention import attend, split_heads
from ._token_layers import RootMeanSquare

_EPS = 1e-6


def _size(help: str) -> Arg:
    return Arg(int, 0, min=0, max=_heads.WIDEST, positional=False, help=help)


def _validate(args: Mapping[str, Any]) -> None:
    _rotary.check_grid(args)
    if width := args["qk_rope_head_dim"]:
        _rotary.check_scaling(args)
        multiple, rule = _rotary.rotary_multiple(args)
        if width % multiple:
            rounded_up = math.ceil(width / multiple) * multiple
            raise ValueError(f"qk_rope_head_dim is {width}, but {rule}; write qk_rope_head_dim={rounded_up}")
    else:
        _rotary.refuse_rotary_settings(args, "qk_rope_head_dim=...")
        if _rotary.has_grid(args):
            raise ValueError(
                "spatial_shape has no effect while nothing is rotated; add qk_rope_head_dim=..., or remove it"
            )


def _relation(s: NodeView) -> None:
    _heads.split_width(s, "qk_nope_head_dim")
    _rotary.fill_grid(s)


def _reference(module: LatentAttention) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        latent = plain.normalized(module.kv_norm, plain.affine(module.kv_down, x))
        queries = plain.affine(module.q_up, plain.normalized(module.q_norm, module.q_down(x))).chunk(module.heads, -1)
        ups = zip(module.k_up.weight.chunk(module.heads), module.v_up.weight.chunk(module.heads))
        heads = []
        for q, (k_up, v_up) in zip(queries, ups):  # in the latent space, where no key or value is ever formed
            scores = q[..., : len(k_up)] @ k_up @ latent.mT
            if module.k_rope_proj is not None:
                q_turned = plain.rotated(module.rotary, q[..., len(k_up) :])
                k_turned = plain.rotated(module.rotary, module.k_rope_proj(x))
                scores = scores + q_turned @ k_turned.mT
            scale = module.softmax_scale or q.shape[-1] ** -0.5
            heads.append(plain.weighted(scale * scores, latent, module.causal) @ v_up.T)
        return plain.affine(module.o_proj, torch.cat(heads, -1))

    return run


@operator(
    "latent_attention",
    summary="Apply self-attention whose keys and values come from one narrow vector for each token.",
    shape="x[B, T, D] -> out[B, T, D]",
    relation=_relation,
    shape_text="`heads` divides D unless `qk_nope_head_dim` is set; with `spatial_shape`, T is rows × columns.",
    args={
        "heads": _heads.HEADS,
        "kv_lora_rank": Arg(int, min=1, max=_heads.WIDEST, help="The width that keys and values are compressed to."),
        "q_lora_rank": _size("The width that queries are compressed to; 0 does not compress them."),
        "qk_nope_head_dim": _size("The width of the part of a head that is not rotated; 0 is D / `heads`."),
        "qk_rope_head_dim": _size("The width of the part of a head that is rotated; 0 leaves it out."),
        "v_head_dim": _size("The width of a head's values; 0 is `qk_nope_head_dim`."),
        "causal": replace(_heads.CAUSAL, default=True),
        "rope_theta": _rotary.THETA,
        **_rotary.SCALING_ARGS,
        "spatial_shape": _rotary.SPATIAL_SHAPE,
        "bias": replace(
            _heads.BIAS,
            default=False,
            known_as=("attention_bias", "use_bias"),
            help="Give `q_down`, `kv_down`, `k_rope_proj` and `o_proj` biases.",
        ),
        "softmax_scale": Arg(
            float,
            0.0,
            min=0,
            max=1e4,
            positional=False,
            known_as=("scale",),
            help="What the scores are multiplied by; 0 is one over the square root of a query's width.",
        ),
        "rope_original_length": _rotary.ORIGINAL_LENGTH,
    },
    examples=[
        Example("latent_attention(4, 12, q_lora_rank=16, qk_rope_head_dim=4)", ("B", "T", 32), note="As in DeepSeek."),
        Example("latent_attention(2, 8, causal=False)", ("B", 10, 16), note="With no positions, in both directions."),
    ],
    category="sequence",
    capabilities=STANDARD,
    validate=_validate,
    advice=functools.partial(_heads.attention_advice, override="qk_nope_head_dim"),
    reference=_reference,
    known_as=("MLA", "MultiHeadLatentAttention"),
)
class LatentAttention(nn.Module):
    """DeepSeek's multi-head latent attention on `[B, T, D]`, causal by default, with no residual or outer norm.

        c = kv_norm(kv_down(x))
        q = q_up(q_norm(q_down(x)))
        k = concat(k_up(c), k_rope_proj(x))
        out = o_proj(softmax(softmax_scale * q kᵀ) v_up(c))

    The last `qk_rope_head_dim` features of each head's `q` and `k` are rotated as `rope` does it, in the rotate-half
    form, and all heads share that part of the key. Without `q_lora_rank` there is no `q_down` or `q_norm`, and without
    `qk_rope_head_dim` no `k_rope_proj`. Both norms are RMS norms with an epsilon of 1e-6. Training and evaluation are
    alike.
    """

    def __init__(
        self,
        heads: int,
        kv_lora_rank: int,
        q_lora_rank: int,
        qk_nope_head_dim: int,
        qk_rope_head_dim: int,
        v_head_dim: int,
        causal: bool,
        rope_theta: float,
        rope_scaling: str,
        rope_scale: float,
        spatial_shape: tuple[int, int],
        bias: bool,
        softmax_scale: float,
        rope_original_length: int,
        *,
        D: int,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.softmax_scale = softmax_scale
        self.rotary = _rotary.Rotary(rope_theta, rope_scaling, rope_scale, rope_original_length, spatial_shape)
        self.unrotated = qk_nope_head_dim or D // heads
        values = heads * (v_head_dim or self.unrotated)
        self.q_down = nn.Linear(D, q_lora_rank, bias) if q_lora_rank else nn.Identity()
        self.q_norm = RootMeanSquare(q_lora_rank, _EPS) if q_lora_rank else nn.Identity()
        self.q_up = nn.Linear(q_lora_rank or D, heads * (self.unrotated + qk_rope_head_dim), bias=False)
        self.kv_down = nn.Linear(D, kv_lora_rank, bias)
        self.kv_norm = RootMeanSquare(kv_lora_rank, _EPS)
        self.k_up = nn.Linear(kv_lora_rank, heads * self.unrotated, bias=False)
        self.v_up = nn.Linear(kv_lora_rank, values, bias=False)
        self.k_rope_proj = nn.Linear(D, qk_rope_head_dim, bias) if qk_rope_head_dim else None
        self.o_proj = nn.Linear(values, D, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        latent = self.kv_norm(self.kv_down(x))
        q = split_heads(self.q_up(self.q_norm(self.q_down(x))), self.heads)
        k = split_heads(self.k_up(latent), self.heads)
        v = split_heads(self.v_up(latent), self.heads)
        if self.k_rope_proj is not None:
            q_turned, k_turned = self.rotary(q[..., self.unrotated :], self.k_rope_proj(x)[:, None])
            q = torch.cat([q[..., : self.unrotated], q_turned], -1)
            k = torch.cat([k, k_turned.expand(-1, self.heads, -1, -1)], -1)
        return self.o_proj(attend(q, k, v, causal=self.causal, scale=self.softmax_scale or None))

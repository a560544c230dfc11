from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, operator
from . import _heads
from . import _sequence_references as plain
from ._attention import split_heads
from ._normalization import widened
from ._recurrence import CHUNK_SIZE, ShortConvolution, log_rates, recur, step_biases
from ._token_layers import RootMeanSquare

_LENGTH_EPS = 1e-6


def _reference(module: GatedDeltaAttention) -> Callable[..., torch.Tensor]:
    def heads(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(2, (module.heads, -1))

    def run(x: torch.Tensor) -> torch.Tensor:
        mixed = torch.cat([plain.affine(layer, x) for layer in (module.q_proj, module.k_proj, module.v_proj)], 2)
        q, k, v = map(heads, plain.convolved(module.conv1d, mixed).chunk(3, 2))
        q, k = (part / ((part**2).sum(3, keepdim=True) + _LENGTH_EPS).sqrt() for part in (q, k))
        rate = heads(F.softplus(module.a_proj(module.a_down(x)) + module.dt_bias)) * module.A_log.exp()[:, None]
        beta = heads(module.b_proj(x).sigmoid())
        width = q.shape[3]
        state = x.new_zeros(width, width)
        outs = []
        for t in range(x.shape[1]):
            key = k[:, t, :, :, None]
            strength = beta[:, t, :, :, None]
            forget = torch.eye(width, device=x.device) - strength * key @ key.mT
            state = forget @ (state * torch.exp(-rate[:, t, :, :, None])) + strength * key * v[:, t, :, None, :]
            outs.append((state * q[:, t, :, :, None]).sum(2) / math.sqrt(width))
        gate = module.g_proj(module.g_down(x))
        gate = gate.sigmoid() if module.decay_kind == "channel" else gate * gate.sigmoid()
        read = plain.normalized(module.o_norm, torch.stack(outs, 1)).flatten(2)
        return plain.affine(module.o_proj, read * gate)

    return run


@operator(
    "gated_delta_attention",
    summary="Mix tokens causally through a decaying memory that is written by the delta rule.",
    shape="x[B, T, D] -> out[B, T, D]",
    relation=_heads.split_width,
    shape_text="`heads` divides D unless `head_dim` is set.",
    args={
        "heads": _heads.HEADS,
        "head_dim": _heads.HEAD_DIM,
        "decay_kind": Arg(
            str,
            "channel",
            choices=("channel", "head"),
            positional=False,
            help="One decay for each key feature (Kimi Delta Attention), or for each head (Gated DeltaNet).",
        ),
        "gate_rank": Arg(
            int,
            0,
            min=0,
            max=_heads.WIDEST,
            positional=False,
            help='The rank of the output gate and of a decay by channel; 0 is `head_dim`, or full rank with `"head"`.',
        ),
        "conv_size": Arg(
            int,
            4,
            min=1,
            max=1024,
            positional=False,
            known_as=("d_conv", "kernel_size", "conv_kernel"),
            help="How many tokens the causal convolution spans.",
        ),
        "chunk_size": CHUNK_SIZE,
        "bias": replace(_heads.BIAS, default=False, help="Give `q_proj`, `k_proj`, `v_proj` and `o_proj` biases."),
        "eps": replace(_heads.EPS, known_as=("norm_eps", "rms_norm_eps"), help="Added to the mean square in `o_norm`."),
    },
    examples=[
        Example("gated_delta_attention(2, chunk_size=4)", ("B", "T", 16), note="Kimi Delta Attention."),
        Example('gated_delta_attention(3, head_dim=8, decay_kind="head")', ("B", 10, 16), note="Gated DeltaNet."),
    ],
    category="sequence",
    capabilities=STANDARD,
    advice=_heads.attention_advice,
    reference=_reference,
    known_as=("GatedDeltaNet", "KimiDeltaAttention", "KDA"),
)
class GatedDeltaAttention(nn.Module):
    """Gated DeltaNet (Yang et al., 2024) and Kimi Delta Attention on `[B, T, D]`. No token sees a later one.

    The outputs of `q_proj`, `k_proj` and `v_proj`, in that order, pass through the causal depthwise `conv1d` and SiLU,
    and each head's `q` and `k` get unit length. With `beta = sigmoid(b_proj(x))`, each head then runs

        S = exp(-exp(A_log) * softplus(a_proj(a_down(x)) + dt_bias)) * S
        S = S + beta * outer(k, v - k @ S)
        y = q @ S / sqrt(head_dim)

    and `out = o_proj(o_norm(y) * f(g_proj(g_down(x))))`, where `o_norm` is an RMS norm over each head.

    | `decay_kind` | The decay | `f` | `a_down` | `g_down` |
    |---|---|---|---|---|
    | `"channel"` | One for each row of `S` | sigmoid | To `gate_rank` | To `gate_rank` |
    | `"head"` | One for all of `S` | SiLU | Absent | Absent unless `gate_rank` is set |

    The recurrence runs in at least float32. Training and evaluation are alike. `torch.compile` makes a graph for each
    number of chunks. `torch.export` with a free length needs `strict=False`, and takes the sequence as one chunk, so
    that its memory grows with T², times `head_dim` for `"channel"`.
    """

    def __init__(
        self,
        heads: int,
        head_dim: int,
        decay_kind: str,
        gate_rank: int,
        conv_size: int,
        chunk_size: int,
        bias: bool,
        eps: float,
        *,
        D: int,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.head_dim = head_dim or D // heads
        self.decay_kind = decay_kind
        self.chunk_size = chunk_size
        inner = heads * self.head_dim
        by_channel = decay_kind == "channel"
        rank = gate_rank or (self.head_dim if by_channel else 0)
        decays = inner if by_channel else heads

        self.q_proj = nn.Linear(D, inner, bias)
        self.k_proj = nn.Linear(D, inner, bias)
        self.v_proj = nn.Linear(D, inner, bias)
        self.conv1d = ShortConvolution(3 * inner, conv_size, bias=False)
        # a is the decay, b the strength of a write, and g the gate on the output.
        self.a_down = nn.Linear(D, rank, bias=False) if by_channel else nn.Identity()
        self.a_proj = nn.Linear(rank if by_channel else D, decays, bias=False)
        self.A_log = log_rates(heads)
        self.dt_bias = step_biases(decays)
        self.b_proj = nn.Linear(D, heads, bias=False)
        self.g_down = nn.Linear(D, rank, bias=False) if rank else nn.Identity()
        self.g_proj = nn.Linear(rank or D, inner, bias=False)
        self.o_norm = RootMeanSquare(self.head_dim, eps)
        self.o_proj = nn.Linear(inner, D, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mixed = self.conv1d(torch.cat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], -1))
        q, k, v = split_heads(widened(mixed), 3 * self.heads).chunk(3, 1)
        q, k = (part * torch.rsqrt(part.square().sum(-1, keepdim=True) + _LENGTH_EPS) for part in (q, k))
        steps = split_heads(F.softplus(widened(self.a_proj(self.a_down(x))) + self.dt_bias), self.heads)
        log_decay = -widened(self.A_log).exp()[:, None, None] * steps
        beta = split_heads(widened(self.b_proj(x)).sigmoid(), self.heads)
        y = self.o_norm(recur(q * self.head_dim**-0.5, k, v, log_decay, beta, self.chunk_size))
        gate = widened(self.g_proj(self.g_down(x)))
        gate = gate.sigmoid() if self.decay_kind == "channel" else F.silu(gate)
        return self.o_proj((y.transpose(1, 2).flatten(2) * gate).to(x.dtype))

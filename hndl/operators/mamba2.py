from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from . import _heads
from . import _sequence_references as plain
from ._attention import split_heads
from ._normalization import widened
from ._recurrence import CHUNK_SIZE, ShortConvolution, log_rates, recur, step_biases
from ._token_layers import RootMeanSquare


def _relation(s: NodeView) -> None:
    heads = s.args["heads"]
    head_dim = s.args["head_dim"]
    expand = s.args["expand"]
    width = s.axis("x", 2)
    inner = heads * head_dim
    remedy = "heads × head_dim must equal expand × the input's width"
    has = f"mamba2 has {heads} heads of {head_dim} features, {inner} in all"
    if width is None:
        message = f"{has}, which is not expand={expand} times any width"
        s.require(inner, "%", expand, message, because=["expand", "heads", "head_dim"], help=remedy)
        s.axis(
            "x", 2, inner // expand, because=["heads", "head_dim", "expand"], rule=f"{heads} × {head_dim} / {expand}"
        )
    else:
        message = f"{has}, but expands {s.show('x')} to {expand} × {width} = {expand * width}"
        s.require(expand * width, "==", inner, message, because=["heads", "head_dim", ("x", 2)], help=remedy)


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.rank("x") not in (3, None):
        yield from _heads.rank_advice(s)
    elif s.failed and (width := _heads.known_width(s)):
        inner = s.args["expand"] * width
        heads = s.args["heads"]
        head_dim = s.args["head_dim"]
        if inner % head_dim == 0:
            yield Advice(f"use heads={inner // head_dim}", arguments={"heads": inner // head_dim})
        if inner % heads == 0:
            yield Advice(f"use head_dim={inner // heads}", arguments={"head_dim": inner // heads})
        elif inner % head_dim:
            for count in _heads.nearest(min(heads, inner + 1), lambda n: inner % n == 0):
                changes = {"heads": count, "head_dim": inner // count}
                yield Advice(f"use heads={count}, head_dim={inner // count}", arguments=changes)


def _reference(module: Mamba2) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        inner = module.out_proj.in_features
        heads = module.heads
        projected = plain.affine(module.in_proj, x)
        mixed = plain.convolved(module.conv1d, projected[..., inner:-heads])
        u, b, c = (part.unflatten(2, (heads, -1)) for part in (mixed[..., :inner], *mixed[..., inner:].chunk(2, 2)))
        dt = F.softplus(projected[..., -heads:] + module.dt_bias)[..., None, None]
        state = x.new_zeros(())
        ys = []
        for t in range(x.shape[1]):
            decay = torch.exp(-module.A_log.exp()[:, None, None] * dt[:, t])
            state = decay * state + dt[:, t] * u[:, t, :, :, None] * b[:, t, :, None, :]
            ys.append((state * c[:, t, :, None, :]).sum(-1) + module.D[:, None] * u[:, t])
        gated = torch.stack(ys, 1).flatten(2) * F.silu(projected[..., :inner])
        return plain.affine(module.out_proj, plain.normalized(module.norm, gated))

    return run


@operator(
    "mamba2",
    summary="Mix tokens causally with Mamba-2's selective state space.",
    shape="x[B, T, D] -> out[B, T, D]",
    relation=_relation,
    shape_text="`expand` × D equals `heads` × `head_dim`.",
    args={
        "d_model": Arg(int, inferable=True, dim="D", min=1, known_as=("hidden_size",), help="The input's width."),
        "d_state": Arg(
            int,
            64,
            min=1,
            max=_heads.WIDEST,
            positional=False,
            known_as=("state_size",),
            help="How many state values each feature of a head has.",
        ),
        "d_conv": Arg(
            int,
            4,
            min=1,
            max=1024,
            positional=False,
            known_as=("conv_kernel", "kernel_size"),
            help="How many tokens the causal convolution spans.",
        ),
        "expand": Arg(int, 2, min=1, max=1024, positional=False, help="The inner width as a multiple of D."),
        "heads": replace(_heads.HEADS, default=8, positional=False, known_as=("nheads", *_heads.HEADS.known_as)),
        "head_dim": replace(_heads.HEAD_DIM, default=64, min=1, known_as=("headdim",), help="The width of a head."),
        "chunk_size": CHUNK_SIZE,
        "bias": replace(_heads.BIAS, default=False, help="Give `in_proj` and `out_proj` biases."),
        "conv_bias": Arg(bool, True, positional=False, known_as=("use_conv_bias",), help="Give `conv1d` a bias."),
    },
    examples=[
        Example("mamba2(heads=4, head_dim=8, d_state=8, chunk_size=4)", ("B", "T", 16)),
        Example("linear()\nmamba2(heads=2, head_dim=12, d_state=4)", ("B", 10, 5), note="The heads fix the width."),
    ],
    category="sequence",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("Mamba2Mixer", "Mamba2Block", "SSD"),
)
class Mamba2(nn.Module):
    """The Mamba-2 mixer (Dao and Gu, 2024) on `[B, T, D]`, with no residual or outer norm. No token sees a later one.

    `in_proj` gives `z`, `u`, `B`, `C` and `dt`, in that order, with a `B` and a `C` for each head. `u`, `B` and `C`
    pass through the causal depthwise `conv1d` and SiLU. With `dt = softplus(dt + dt_bias)`, each head then runs

        S = exp(-exp(A_log) * dt) * S + dt * outer(u, B)
        y = S @ C + D * u

    and `out = out_proj(norm(y * silu(z)))`, where `norm` is an RMS norm over each head with an epsilon of 1e-5. The
    recurrence runs in at least float32. Training and evaluation are alike.

    `torch.compile` makes a graph for each number of chunks. `torch.export` with a free length needs
    `strict=False`, and takes the sequence as one chunk, so that its memory grows with T².
    """

    def __init__(
        self,
        d_model: int,
        d_state: int,
        d_conv: int,
        expand: int,
        heads: int,
        head_dim: int,
        chunk_size: int,
        bias: bool,
        conv_bias: bool,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.chunk_size = chunk_size
        self.inner = heads * head_dim
        self.states = heads * d_state
        self.in_proj = nn.Linear(d_model, 2 * self.inner + 2 * self.states + heads, bias)
        self.conv1d = ShortConvolution(self.inner + 2 * self.states, d_conv, conv_bias)
        self.A_log = log_rates(heads)
        self.dt_bias = step_biases(heads)
        self.D = nn.Parameter(torch.ones(heads))
        self.norm = RootMeanSquare(self.inner, 1e-5, groups=heads)
        self.out_proj = nn.Linear(self.inner, d_model, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The paper's names: z is the gate, u the input, b and c write and read the state, and dt is the step.
        z, mixed, dt = self.in_proj(x).split([self.inner, self.inner + 2 * self.states, self.heads], -1)
        parts = self.conv1d(mixed).split([self.inner, self.states, self.states], -1)
        u, b, c = (split_heads(widened(part), self.heads) for part in parts)
        dt = split_heads(F.softplus(widened(dt) + self.dt_bias), self.heads)
        log_decay = -widened(self.A_log).exp()[:, None, None] * dt
        y = recur(c, b, u * dt, log_decay, None, self.chunk_size) + self.D[:, None, None] * u
        gated = y.transpose(1, 2).flatten(2) * F.silu(widened(z))
        return self.out_proj(self.norm(gated).to(x.dtype))

"""A decaying matrix memory, evaluated in chunks: what Mamba-2 and the gated delta rule have in common.

Decays are only ever summed as logarithms and then exponentiated. A quotient of running products, or a difference of
running sums, would overflow or lose its digits when the decay is strong.
"""

from __future__ import annotations

import contextlib
import math

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Arg
from ._normalization import widened

CHUNK_SIZE = Arg(
    int,
    64,
    min=1,
    max=1024,
    positional=False,
    help="How many tokens are handled at once. It changes the time and memory taken, not the result.",
)


class ShortConvolution(nn.Conv1d):
    """SiLU of a causal depthwise convolution over `[B, T, C]`."""

    def __init__(self, channels: int, size: int, bias: bool) -> None:
        super().__init__(channels, channels, size, groups=channels, bias=bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        padded = F.pad(x.transpose(1, 2), (self.kernel_size[0] - 1, 0))
        return F.silu(super().forward(padded)).transpose(1, 2)


def log_rates(heads: int) -> nn.Parameter:
    """`A_log`, for rates drawn uniformly from 1 to 16."""
    return nn.Parameter((1 + 15 * torch.rand(heads)).log())


def step_biases(count: int) -> nn.Parameter:
    """`dt_bias`, whose softplus is drawn log-uniformly from 0.001 to 0.1."""
    steps = 0.001 * (math.log(100) * torch.rand(count)).exp()
    return nn.Parameter(steps.expm1().log())  # the inverse of softplus


def recur(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, log_decay: torch.Tensor, beta: torch.Tensor | None, chunk: int
) -> torch.Tensor:
    """At each token, `S = exp(log_decay) * S`, then `S += outer(k, u)`, and the output is `q @ S`.

    `u` is `v`, or with `beta` the correction `beta * (v - k @ S)`. All are `[B, heads, T, features]`; `beta` has one
    feature, and `log_decay` one or as many as `k`. The result has at least the precision of float32.
    """
    q = widened(q)
    k = widened(k)
    v = widened(v)
    log_decay = widened(log_decay)
    beta = None if beta is None else widened(beta)
    with contextlib.nullcontext() if q.is_meta else torch.autocast(q.device.type, enabled=False):
        if isinstance(q.shape[2], torch.SymInt):
            return _at_once(q, k, v, log_decay, beta)
        return _in_chunks(q, k, v, log_decay, beta, chunk)


def _at_once(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, log_decay: torch.Tensor, beta: torch.Tensor | None
) -> torch.Tensor:
    """The whole sequence as one chunk, for an export with a free length, which cannot unroll a loop over chunks."""
    if beta is not None:
        v = _corrected(beta * _pairwise(k, k, log_decay), beta * v)
    return _pairwise(q, k, log_decay) @ v


def _in_chunks(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, log_decay: torch.Tensor, beta: torch.Tensor | None, size: int
) -> torch.Tensor:
    """Tokens of one chunk meet pair by pair, as in attention. Earlier chunks reach them through the state."""
    length = q.shape[2]
    compiling = torch.compiler.is_compiling()
    if not compiling:
        size = max(min(size, length), 1)
    count = (length + size - 1) // size

    def chunked(x: torch.Tensor) -> torch.Tensor:
        return F.pad(x, (0, 0, 0, count * size - length)).unflatten(2, (count, size))

    q = chunked(q)
    k = chunked(k)
    v = chunked(v)
    log_decay = chunked(log_decay)
    products = _pairwise if log_decay.shape[-1] == 1 else _by_halves
    since_start = log_decay.cumsum(-2).exp()
    erasers = None
    if beta is not None:
        beta = chunked(beta)
        solved = _corrected(beta * products(k, k, log_decay), beta * torch.cat([v, k * since_start], -1))
        v, erasers = solved.split([v.shape[-1], k.shape[-1]], -1)

    # Meta tensors have no values to carry, so all chunks take their step together, at the same cost.
    step = count if q.is_meta and not compiling else 1
    state = q.new_zeros(q.shape[0], q.shape[1], step, k.shape[-1], v.shape[-1])
    keys = (k * _until_end(log_decay)).transpose(-1, -2)
    kept = since_start[..., -1, :, None]
    erasing = None if erasers is None else erasers.split(step, 2)
    states = []
    writes = []
    for n, (key, write, keep) in enumerate(zip(keys.split(step, 2), v.split(step, 2), kept.split(step, 2))):
        if erasing is not None:
            write = write - erasing[n] @ state
        states.append(state)
        writes.append(write)
        state = keep * state + key @ write
    from_own_chunk = products(q, k, log_decay) @ torch.cat(writes, 2)
    from_earlier_chunks = (q * since_start) @ torch.cat(states, 2)
    if step > 1:  # no state was carried, but the receptive field must still take in the earlier chunks
        from_own_chunk = from_own_chunk.cumsum(2)
    return (from_own_chunk + from_earlier_chunks).flatten(2, 3)[:, :, :length]


def _corrected(overlaps: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """What each token writes, once what the earlier ones wrote under its key is taken off."""
    return torch.linalg.solve_triangular(overlaps.tril(-1), targets, upper=False, unitriangular=True)


def _until_end(log_decay: torch.Tensor) -> torch.Tensor:
    """The decay from just after each token to the end of its chunk."""
    return F.pad(log_decay, (0, 0, 0, 1))[..., 1:, :].flip(-2).cumsum(-2).flip(-2).exp()


def _pairwise(q: torch.Tensor, k: torch.Tensor, log_decay: torch.Tensor) -> torch.Tensor:
    """Entry `i, j` is `q[i]` times what is left of `k[j]` at token `i`, and 0 for `j > i`."""
    order = torch.arange(q.shape[-2], device=q.device)
    left = torch.where((order[:, None] > order)[..., None], log_decay[..., None, :], 0).cumsum(-3).exp()
    if log_decay.shape[-1] == 1:
        return (q @ k.transpose(-1, -2) * left[..., 0]).tril()
    return (q[..., None, :] * k[..., None, :, :] * left).sum(-1).tril()


def _by_halves(q: torch.Tensor, k: torch.Tensor, log_decay: torch.Tensor) -> torch.Tensor:
    """`_pairwise` without a value for each pair and feature: between two halves, the decay factors at the middle."""
    size = q.shape[-2]
    if size == 1:
        return q @ k.transpose(-1, -2)
    q, k, log_decay = (F.pad(x, (0, 0, 0, size % 2)).unflatten(-2, (2, -1)) for x in (q, k, log_decay))
    first, second = _by_halves(q, k, log_decay).unbind(-3)
    early, late = log_decay.unbind(-3)
    across = (q.select(-3, 1) * late.cumsum(-2).exp()) @ (k.select(-3, 0) * _until_end(early)).transpose(-1, -2)
    rows = torch.cat([first, torch.zeros_like(first)], -1), torch.cat([across, second], -1)
    return torch.cat(rows, -2)[..., :size, :size]

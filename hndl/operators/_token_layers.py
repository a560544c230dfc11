"""The small layers that the sequence operators are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Arg
from ._normalization import widened
from .linear import Linear


def _quick_gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.702 * x)


ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "quick_gelu": _quick_gelu,
}
ACTIVATION = Arg(
    str,
    "gelu",
    choices=tuple(ACTIVATIONS),
    positional=False,
    known_as=("hidden_act", "act_layer"),
    help="The function between the two layers of the MLP.",
)
HIDDEN_NAMES = ("dim_feedforward", "intermediate_size", "intermediate_dim", "hidden_features", "mlp_dim", "d_ff")
HIDDEN = Arg(int, min=1, max=2**31 - 1, known_as=HIDDEN_NAMES, help="The width between the layers.")


def check_gated_activation(activation: str, kind: str) -> None:
    """`kind` is the argument that chose SwiGLU."""
    if activation not in (ACTIVATION.default, "silu"):
        raise ValueError(
            f'activation="{activation}" has no effect on SwiGLU, which always gates with silu; '
            f'remove activation, or write {kind}="mlp"'
        )


def projection(width: int, out: int, bias: bool, equalized: bool = False) -> nn.Linear:
    if equalized:
        return Linear(out, width, bias, spectral_norm=False, equalized=True)
    return nn.Linear(width, out, bias)


class RootMeanSquare(nn.Module):
    """RMS normalization in float32. `groups` splits the last axis into parts that are normalized separately."""

    def __init__(
        self, width: int, eps: float, affine: bool = True, zero_centered: bool = False, groups: int = 1
    ) -> None:
        super().__init__()
        self.eps = eps
        self.zero_centered = zero_centered
        self.groups = groups
        self.weight = nn.Parameter(torch.full((width,), 0.0 if zero_centered else 1.0)) if affine else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = widened(x).unflatten(-1, (self.groups, -1))
        out = (parts * torch.rsqrt(parts.square().mean(-1, keepdim=True) + self.eps)).flatten(-2)
        if self.weight is not None:
            out = out * (1 + widened(self.weight) if self.zero_centered else self.weight)
        return out.to(x.dtype)


class MLP(nn.Module):
    """`down(activation(up(x)))`, or with `gated`, `down(activation(gate(x)) * up(x))`."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: str,
        bias: bool,
        *,
        gated: bool = False,
        dropout: float = 0.0,
        equalized: bool = False,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.dropout = dropout
        self.gate = projection(width, hidden, bias, equalized) if gated else None
        self.up = projection(width, hidden, bias, equalized)
        self.down = projection(hidden, width, bias, equalized)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activation = ACTIVATIONS[self.activation]
        hidden = activation(self.up(x)) if self.gate is None else activation(self.gate(x)) * self.up(x)
        if self.dropout:
            hidden = F.dropout(hidden, self.dropout, self.training)
        return self.down(hidden)

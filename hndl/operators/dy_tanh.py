from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


def _reference(module: DyTanh) -> Callable[..., torch.Tensor]:
    gamma, beta = (1, 0) if module.gamma is None or module.beta is None else (module.gamma, module.beta)
    return lambda x: gamma * (2 * torch.sigmoid(2 * module.alpha * x) - 1) + beta


@operator(
    "dy_tanh",
    summary="Squash with a tanh of learned steepness, in place of a layer norm.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    args={
        "dim": Arg(
            int,
            inferable=True,
            dim="D",
            min=1,
            known_as=("num_features", "normalized_shape"),
            help="Width of the last axis.",
        ),
        "init_alpha": Arg(
            float,
            1.0,
            min=-1e4,
            max=1e4,
            positional=False,
            known_as=("alpha_init_value", "alpha"),
            help="The first value of `alpha`.",
        ),
        "affine": Arg(bool, True, positional=False, known_as=("elementwise_affine",), help="Learn `gamma` and `beta`."),
    },
    examples=[
        Example("linear(16)\ndy_tanh(init_alpha=0.5)", ("B", "T", 8)),
        Example("dy_tanh(affine=False)", ("B", 8)),
    ],
    category="activation",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("DyT", "DynamicTanh"),
)
class DyTanh(nn.Module):
    """`out = gamma * tanh(alpha * x) + beta` (Zhu et al. 2025).

    `alpha` has shape `[1]`. `gamma` and `beta` have shape `[dim]`, lie along the last axis, and start as 1 and 0.
    """

    def __init__(self, dim: int, init_alpha: float, affine: bool) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((1,), init_alpha))
        self.gamma = nn.Parameter(torch.ones(dim)) if affine else None
        self.beta = nn.Parameter(torch.zeros(dim)) if affine else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        squashed = torch.tanh(self.alpha * x)
        return squashed if self.gamma is None or self.beta is None else torch.addcmul(self.beta, self.gamma, squashed)

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator


@operator(
    "randn_like",
    identity="hndl.randn_like",
    summary="Draw standard normal noise in the shape of a tensor.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "centre = linear(x, 4)\nspread = exp(linear(x, 4))\nadd(centre, mul(spread, randn_like(spread)))",
            ("B", 8),
            note="The latent sample of a variational autoencoder.",
        )
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.empty_like(x).normal_(),
    hints={
        **dict.fromkeys(("randn", "random_normal"), "randn_like(h) draws normal noise in the shape of h"),
        "GaussianNoise": "add(h, scale(randn_like(h), 0.1)) adds noise, but unlike Keras's layer in eval mode too",
    },
)
class RandnLike(nn.Module):
    """Each call draws new values, with mean 0 and deviation 1. As in PyTorch, it does so in eval mode too.

    It takes the shape, dtype and device of `x` but not its values, so no gradient reaches `x`. `torch.manual_seed`
    repeats a draw. In an ONNX file the runtime draws its own numbers.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(x)

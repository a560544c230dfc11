from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape
from ._normalization import affine, epsilon, last_axis, last_size, several_features


def _relation(s: NodeView) -> None:
    several_features(s, centred=False)
    last_axis(s)


def _reference(module: Any) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        x = x / (x.square().mean(-1, keepdim=True) + module.eps).sqrt()
        if module.weight is None:
            return x
        return x * (1 + module.weight if module.zero_centered else module.weight)

    return run


@operator(
    "rms_norm",
    summary="Divide the last axis by its root mean square, with a learned scale.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=_relation,
    shape_text="`D` can be a free axis only without `affine`.",
    args={
        "eps": epsilon(1e-6, "Added to the mean square."),
        "affine": affine(True, "Learn a scale for each feature."),
        "zero_centered": Arg(
            bool, False, positional=False, help="Scale by `1 + weight`, which starts at zero.", redefines=("weight",)
        ),
    },
    examples=[
        Example("rms_norm()\nlinear(8)", ("B", "T", 16)),
        Example("rms_norm(zero_centered=True)", ("B", 16), note="As in Gemma."),
    ],
    category="normalization",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("RMSNormalization", "LlamaRMSNorm"),
)
class RMSNorm(nn.RMSNorm):
    """`out = x / sqrt(mean(x**2) + eps) * weight`, over the last axis only. `weight` is `[D]` and starts at one; with
    `zero_centered` it starts at zero and the scale is `1 + weight`. Training and evaluation are alike.
    """

    def __init__(self, eps: float, affine: bool, zero_centered: bool, *, input_shapes: Mapping[str, Shape]) -> None:
        self.zero_centered = zero_centered and affine
        super().__init__(last_size(input_shapes), eps, affine)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            nn.init.constant_(self.weight, 0.0 if self.zero_centered else 1.0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.zero_centered:
            return F.rms_norm(x, list(self.normalized_shape or (x.shape[-1],)), self.weight, self.eps)
        # In 16 bits, 1 + weight would round a small weight away.
        x = F.rms_norm(x, list(self.normalized_shape), None, self.eps)
        return torch.addcmul(x, x, self.weight)

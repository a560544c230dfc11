from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Arg, Example, operator
from ..shapes import Shape
from ._normalization import affine, epsilon, last_axis, last_size, scaled, standardized


@operator(
    "layer_norm",
    summary="Normalize the last axis, with a learned scale and offset.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=last_axis,
    shape_text="`D` can be a free axis only without `affine`.",
    args={
        "eps": epsilon(1e-5),
        "affine": affine(True, "Learn a scale and an offset for each feature."),
        "bias": Arg(
            bool, True, positional=False, known_as=("use_bias", "center"), help="With `affine`, learn the offset."
        ),
    },
    examples=[
        Example("linear(64)\nlayer_norm()\nlinear()", ("B", 32), ("B", 10), "Normalizes the hidden features."),
        Example("layer_norm(bias=False)", ("B", "T", 16), note="Each token is normalized alone."),
    ],
    category="normalization",
    reference=lambda module: lambda x: scaled(standardized(x, -1, module.eps), module, -1),
    known_as=("LayerNormalization", "ln"),
    hints={
        "LayerNormalization": "here it is called layer_norm; for Keras's default, add eps=1e-3",
    },
)
class LayerNorm(nn.LayerNorm):
    """`out = (x - mean) / sqrt(var + eps) * weight + bias`, with the mean and the biased variance taken over the last
    axis only. `weight` and `bias` are `[D]`. Training and evaluation are alike.

    The last axis of an image `[B, C, H, W]` is its width. To normalize a whole image, use `group_norm(1)`; for each
    pixel's channels, put `permute(2, 3, 1)` in front.
    """

    def __init__(self, eps: float, affine: bool, bias: bool, *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__(last_size(input_shapes), eps, affine, bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(x, self.normalized_shape or (x.shape[-1],), self.weight, self.bias, self.eps)

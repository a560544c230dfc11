from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape
from ._normalization import affine, epsilon, last_axis, scaled, several_features, standardized
from ._relations import chosen_axis, fixed_axis


def _relation(s: NodeView) -> None:
    several_features(s, chosen_axis(s, "x", "axis"), centred=True)
    if s.args["axis"] == -1:
        last_axis(s)
    elif (axis := chosen_axis(s, "x", "axis")) and s.args["affine"]:
        fixed_axis(s, "x", axis, "weight", "choose the axis of the features, fix its size, or write affine=False")


@operator(
    "layer_norm",
    summary="Normalize the last axis or another, with a learned scale and offset.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=_relation,
    shape_text="The normalized axis can be free only without `affine`.",
    args={
        "eps": epsilon(1e-5),
        "affine": affine(True, "Learn a scale and an offset for each feature."),
        "bias": Arg(
            bool, True, positional=False, known_as=("use_bias", "center"), help="With `affine`, learn the offset."
        ),
        "axis": Arg(
            int, -1, positional=False, known_as=("dim",), help="The axis to normalize; 1 is an image's channels."
        ),
    },
    examples=[
        Example("linear(64)\nlayer_norm()\nlinear()", ("B", 32), ("B", 10), "Normalizes the hidden features."),
        Example("layer_norm(bias=False)", ("B", "T", 16), note="Each token is normalized alone."),
        Example("layer_norm(axis=1)", ("B", 8, "H", "W"), note="The channels of each pixel, as in ConvNeXt."),
    ],
    category="normalization",
    capabilities=STANDARD,
    reference=lambda module: lambda x: scaled(standardized(x, module.axis, module.eps), module, module.axis),
    known_as=("LayerNormalization", "ln"),
    hints={
        "LayerNormalization": "here it is called layer_norm; for Keras's default, add eps=1e-3",
    },
)
class LayerNorm(nn.LayerNorm):
    """`out = (x - mean) / sqrt(var + eps) * weight + bias`, with the mean and the biased variance taken over `axis`
    only. `weight` and `bias` are as long as that axis. Training and evaluation are alike.

    The last axis of an image `[B, C, H, W]` is its width. To normalize a whole image, use `group_norm(1)`; for each
    pixel's channels, write `axis=1`.
    """

    def __init__(self, eps: float, affine: bool, bias: bool, axis: int, *, input_shapes: Mapping[str, Shape]) -> None:
        size = input_shapes["x"][axis]
        super().__init__([size] if isinstance(size, int) else [], eps, affine, bias)
        self.axis = axis

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x if self.axis == -1 else x.movedim(self.axis, -1)
        x = F.layer_norm(x, self.normalized_shape or (x.shape[-1],), self.weight, self.bias, self.eps)
        return x if self.axis == -1 else x.movedim(-1, self.axis)

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, NodeView, operator
from ._normalization import affine, channel_advice, channel_count, enough_values, epsilon, scaled, standardized
from ._relations import image


def _relation(s: NodeView) -> None:
    image(s)
    enough_values(s, "x", 1, "layer_norm() and group_norm(1) normalize across the channels instead")


def _reference(module: InstanceNorm) -> Callable[..., torch.Tensor]:
    return lambda x: scaled(standardized(x.flatten(2), 2, module.eps).view_as(x), module, 1)


@operator(
    "instance_norm",
    summary="Normalize each channel of each example on its own.",
    shape="x[B, C, ...] -> out[B, C, ...]",
    relation=_relation,
    shape_text="The axes after `C` hold at least two values.",
    args={"eps": epsilon(1e-5), "affine": affine(False), "num_features": channel_count("num_channels", "channels")},
    examples=[
        Example('conv(8, policy="same3", bias=False)\ninstance_norm()\nrelu()', ("B", 3, "H", "W")),
        Example("instance_norm(affine=True)", ("B", 4, 20), note="A signal, with a learned scale and offset."),
    ],
    category="normalization",
    capabilities=STANDARD,
    advice=channel_advice,
    reference=_reference,
    known_as=("InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "InstanceNormalization"),
)
class InstanceNorm(nn.Module):
    """`out = (x - mean) / sqrt(var + eps)`, with the mean and the biased variance taken over the axes after the
    channels, which are axis 1. `affine` adds `weight` and `bias`, both `[C]`. There are no running statistics, so
    training and evaluation are alike.
    """

    def __init__(self, eps: float, affine: bool, num_features: int) -> None:
        super().__init__()
        self.eps = eps
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = nn.Parameter(torch.zeros(num_features)) if affine else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.weight is not None}"

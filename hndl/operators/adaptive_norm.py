from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, NodeView, operator
from ._normalization import enough_values, epsilon, standardized
from ._relations import image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    enough_values(s, "x", 1, "apply it to a larger image")


def _reference(module: AdaptiveNorm) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, params: torch.Tensor) -> torch.Tensor:
        scale = params[:, : x.shape[1], None, None]
        shift = params[:, x.shape[1] :, None, None]
        return (1 + scale) * standardized(x, (2, 3), module.eps) + shift

    return run


@operator(
    "adaptive_norm",
    summary="Normalize each channel of an image, then scale and shift it as a style vector says.",
    shape="x[B, C, H, W], params[B, 2*C] -> out[B, C, H, W]",
    relation=_relation,
    shape_text="A channel holds at least two pixels.",
    args={"eps": epsilon(1e-5)},
    examples=[
        Example(
            "adaptive_norm(image, linear(style))",
            {"image": ("B", 6, "H", "W"), "style": ("B", 16)},
            note="The width of `linear` is inferred: twice the channels.",
        ),
    ],
    category="normalization",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("AdaIN", "AdaptiveInstanceNorm", "AdaptiveInstanceNorm2d"),
)
class AdaptiveNorm(nn.Module):
    """Adaptive instance normalization of `[B, C, H, W]`: `out = (1 + scale) * instance_norm(x) + shift`. `scale` is the
    first half of `params` and `shift` the second, so zeros give plain instance norm. There are no parameters, and
    training and evaluation are alike.
    """

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, x: torch.Tensor, params: torch.Tensor) -> torch.Tensor:
        scale, shift = params[:, :, None, None].chunk(2, 1)
        return torch.addcmul(shift, F.instance_norm(x, eps=self.eps), 1 + scale)

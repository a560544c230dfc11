from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Example, NodeView, operator
from ._normalization import epsilon, widened
from ._relations import fixed_axis, image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    fixed_axis(s, "x", 1, "gamma")


def _reference(module: GRN) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        x = x.movedim(1, -1)
        response = x.square().sum((1, 2), keepdim=True).sqrt()
        relative = response / (response.mean(-1, keepdim=True) + module.eps)
        return (module.gamma * x * relative + module.beta + x).movedim(-1, 1)

    return run


@operator(
    "grn",
    summary="Scale each channel by its strength relative to the others, as in ConvNeXt V2.",
    shape="x[B, C, H, W] -> out[B, C, H, W]",
    relation=_relation,
    shape_text="`C` is a fixed size.",
    args={"eps": epsilon(1e-6, "Added to the mean strength.")},
    examples=[Example("conv(16, 1)\ngelu()\ngrn()\nconv(4, 1)", ("B", 4, "H", "W"))],
    category="normalization",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("GlobalResponseNorm", "GlobalResponseNormalization"),
)
class GRN(nn.Module):
    """Global response normalization (Woo et al. 2023) of `[B, C, H, W]`. With `g` the L2 norm of each channel over the
    height and width, `out = x + gamma * x * g / (mean(g) + eps) + beta`, where the mean is over the channels.

    `gamma` and `beta` are `[C]` and start at zero, so the layer starts as the identity. Training and evaluation are
    alike.
    """

    def __init__(self, eps: float, *, C: int) -> None:
        super().__init__()
        self.eps = eps
        self.gamma = nn.Parameter(torch.zeros(C))
        self.beta = nn.Parameter(torch.zeros(C))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        strength = torch.linalg.vector_norm(widened(x), dim=(2, 3), keepdim=True)
        relative = (strength / (strength.mean(1, keepdim=True) + self.eps)).to(x.dtype)
        return x + torch.addcmul(self.beta[:, None, None], x, self.gamma[:, None, None] * relative)

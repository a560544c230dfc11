from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._relations import divisor_advice, fixed_axis, image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    fixed_axis(s, "x", 1, "projections")
    reduction = s.args["reduction"]
    channels = s.axis("x", 1)
    message = f"spatial_attention has reduction={reduction}, which does not divide its {channels} channels"
    s.require(channels, "%", reduction, message, because=["reduction", ("x", 1)])


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from image_advice(s)
    yield from divisor_advice(s, "reduction", s.axis("x", 1))


def _reference(module: SpatialAttention) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        f, g, h = (proj.weight.flatten(1) @ x.flatten(2) for proj in (module.f_proj, module.g_proj, module.h_proj))
        return x + module.gamma * (h @ (f.mT @ g).softmax(1)).view_as(x)

    return run


@operator(
    "spatial_attention",
    summary="Let every pixel attend to every other, as in SAGAN.",
    shape="x[B, C, H, W] -> out[B, C, H, W]",
    relation=_relation,
    shape_text="`reduction` divides `C`.",
    args={"reduction": Arg(int, 8, min=1, known_as=("ratio",), help="Keys and queries have `C / reduction` channels.")},
    examples=[Example('conv(16, policy="down2")\nspatial_attention()', ("B", 3, "H", "W"))],
    category="spatial",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("SelfAttention2d", "NonLocalBlock"),
)
class SpatialAttention(nn.Module):
    """Self-attention over the pixels of `[B, C, H, W]` (Zhang et al. 2019):
    `out[j] = x[j] + gamma * sum over i of softmax_i(f(x[i]) · g(x[j])) * h(x[i])`, with unscaled scores.

    `f_proj`, `g_proj` and `h_proj` are 1 × 1 convolutions without bias. `gamma`, of shape `[1]`, starts at zero, so the
    layer starts as the identity. The work grows with `(H * W)**2`. Training and evaluation are alike.
    """

    def __init__(self, reduction: int, *, C: int) -> None:
        super().__init__()
        self.f_proj = nn.Conv2d(C, C // reduction, 1, bias=False)
        self.g_proj = nn.Conv2d(C, C // reduction, 1, bias=False)
        self.h_proj = nn.Conv2d(C, C, 1, bias=False)
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The fused kernels want a head axis, and features that are next to each other in memory.
        query, key, value = (
            proj(x).flatten(2).transpose(1, 2).contiguous().unsqueeze(1)
            for proj in (self.g_proj, self.f_proj, self.h_proj)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        return x + self.gamma * mixed.transpose(2, 3).reshape(x.shape)

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import DOWN2, HINTS, SAME3, advice, arguments, relation, validate
from ._convolving import extras, reference, set_up


@operator(
    "conv3d",
    summary="Convolve a volume or a video with learned kernels.",
    shape="x[B, C_in, D_in, H_in, W_in] -> out[B, C_out, D_out, H_out, W_out]",
    relation=relation,
    shape_text="`D_out = (D_in + 2*padding - dilation*(kernel_size - 1) - 1) // stride + 1`, and likewise `H` and `W`.",
    args=arguments(3),
    policies={"same3": SAME3, "down2": DOWN2},
    validate=validate,
    examples=[
        Example('conv3d(4, policy="same3")\nconv3d(kernel_size=2)', ("B", 1, 5, 6, 7), ("B", 2, 4, 5, 6)),
        Example("conv3d(4, (1, 3, 3), stride=(1, 2, 2))", ("B", 3, "T", 9, 9), note="Each frame on its own."),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("LazyConv3d", "Convolution3D"),
    hints=HINTS,
)
class Conv3d(nn.Conv3d):
    """PyTorch's `Conv3d` on `[B, C, D, H, W]`: `out[o] = bias[o] + sum over i of weight[o, i] ⋆ x[i]`, where `⋆` is
    cross-correlation. `weight` is `[out_channels, in_channels / groups, depth, height, width]`, and triples are in that
    order too. `padding="same"`, `groups="depthwise"` and `spectral_norm` are as in `conv`.
    """

    margins: tuple[int, ...]

    def __init__(self, *plain: Any, **args: Any) -> None:
        set_up(self, nn.Conv3d, args, plain)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.pad(x, self.margins) if self.margins else x
        return F.conv3d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        return super().extra_repr() + extras(self)

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import DOWN2, HINTS, SAME3, advice, arguments, relation, validate
from ._convolving import extras, reference, set_up


@operator(
    "conv",
    summary="Convolve an image with learned kernels.",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    relation=relation,
    shape_text="`H_out = (H_in + 2*padding - dilation*(kernel_size - 1) - 1) // stride + 1`, and likewise the width.",
    args=arguments(2),
    policies={"same3": SAME3, "down2": DOWN2},
    validate=validate,
    examples=[
        Example(
            "conv(8, 3)\nrelu()\nconv(kernel_size=1)",
            ("B", 3, 12, 12),
            ("B", 2, 10, 10),
            "The output fixes the last channels.",
        ),
        Example(
            'conv(8, policy="same3")\nconv(16, policy="down2")',
            ("B", 3, "H", "W"),
            note="Keep the size, then halve it.",
        ),
        Example(
            'conv(kernel_size=4, padding="same", groups="depthwise")\nconv(12, 1, bias=False)',
            ("B", 6, 9, 9),
            note="A depthwise separable convolution.",
        ),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("Conv2d", "LazyConv2d", "Convolution2D", "convolution"),
    hints={
        **HINTS,
        "DepthwiseConv2D": 'write conv(kernel_size=..., groups="depthwise")',
    },
)
class Conv(nn.Conv2d):
    """PyTorch's `Conv2d` on `[B, C, H, W]`: `out[o] = bias[o] + sum over i of weight[o, i] ⋆ x[i]`, where `⋆` is
    cross-correlation. `weight` is `[out_channels, in_channels / groups, height, width]`; pairs are (height, width).

    `padding="same"` needs a stride of 1, and puts the odd zero of an even kernel at the bottom and right. `"valid"` is
    no padding. With `groups="depthwise"`, an `out_channels` that nothing else fixes equals `in_channels`.

    Training and evaluation are alike, except that `spectral_norm` refines its estimate only in training.
    """

    margins: tuple[int, ...]

    def __init__(self, *plain: Any, **args: Any) -> None:
        set_up(self, nn.Conv2d, args, plain)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.pad(x, self.margins) if self.margins else x
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        return super().extra_repr() + extras(self)

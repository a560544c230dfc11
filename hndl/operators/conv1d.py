from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import HINTS, SAME3, advice, arguments, relation, validate
from ._convolving import extras, reference, set_up


@operator(
    "conv1d",
    summary="Convolve a signal or a sequence with learned kernels.",
    shape="x -> out",
    relation=relation,
    shape_text=(
        "`[B, C, L]`, or `[B, L, C]` with `channels_last`. "
        "`L_out = (L_in + 2*padding - dilation*(kernel_size - 1) - 1) // stride + 1`, "
        "or `(L_in - 1) // stride + 1` with `causal`."
    ),
    args=arguments(1),
    policies={"same3": SAME3},
    validate=validate,
    examples=[
        Example('conv1d(8, 7, stride=2, padding=3)\nconv1d(policy="same3")', ("B", 2, 40), ("B", 4, 20)),
        Example(
            'conv1d(kernel_size=4, dilation=2, causal=True, channels_last=True, groups="depthwise")',
            ("B", "T", 6),
            note="Mix each token with earlier ones only.",
        ),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("LazyConv1d", "Convolution1D"),
    hints={
        **HINTS,
        "DepthwiseConv1D": 'write conv1d(kernel_size=..., groups="depthwise")',
        "CausalConv1d": "write conv1d(..., causal=True)",
    },
)
class Conv1d(nn.Conv1d):
    """PyTorch's `Conv1d`: `out[o] = bias[o] + sum over i of weight[o, i] ⋆ x[i]`, where `⋆` is cross-correlation along
    the length. `weight` is `[out_channels, in_channels / groups, kernel_size]` in either layout.

    The input is `[B, C, L]`; tokens `[B, T, D]` need `channels_last`. `causal` puts `dilation * (kernel_size - 1)`
    zeros on the left and none on the right, so output `t` sees inputs up to `t * stride`. `padding="same"`,
    `groups="depthwise"` and `spectral_norm` are as in `conv`.
    """

    margins: tuple[int, ...]

    def __init__(self, *plain: Any, **args: Any) -> None:
        set_up(self, nn.Conv1d, args, plain)
        self.channels_last = args.get("channels_last", False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.transpose(1, 2) if self.channels_last else x
        x = F.pad(x, self.margins) if self.margins else x
        x = F.conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return x.transpose(1, 2) if self.channels_last else x

    def extra_repr(self) -> str:
        return super().extra_repr() + extras(self)

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import UP2, advice, arguments, relation, validate
from ._convolving import extras, reference, set_up


@operator(
    "deconv1d",
    summary="Lengthen a signal or a sequence with a learned transposed convolution.",
    shape="x -> out",
    relation=relation,
    shape_text=(
        "`[B, C, L]`, or `[B, L, C]` with `channels_last`. "
        "`L_out = (L_in - 1)*stride - 2*padding + dilation*(kernel_size - 1) + output_padding + 1`, "
        "or `L_in * stride` with `causal`."
    ),
    args=arguments(1, transposed=True),
    policies={"up2": UP2},
    validate=validate,
    examples=[
        Example('linear()\nreshape(8)\ndeconv1d(policy="up2")', ("B", 6), ("B", 2, 20), "The output fixes the length."),
        Example(
            "deconv1d(4, 6, stride=3, causal=True, channels_last=True)", ("B", "T", 8), note="Three for each token."
        ),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("ConvTranspose1d", "LazyConvTranspose1d", "Conv1DTranspose"),
)
class Deconv1d(nn.ConvTranspose1d):
    """PyTorch's `ConvTranspose1d`: each input step adds a copy of the kernel, scaled by its value, to the output, and
    the copies are `stride` apart. `weight` is `[in_channels, out_channels / groups, kernel_size]` in either layout, and
    `bias` is `[out_channels]`.

    The input is `[B, C, L]`; tokens `[B, T, D]` need `channels_last`. `causal` cuts nothing on the left and ends the
    output at `L * stride`, so output `t` sees inputs up to `t // stride`. It cannot be combined with a `padding`, which
    would let outputs see ahead. `groups="depthwise"` and `spectral_norm` are as in `deconv`.
    """

    padding: tuple[int, ...]

    def __init__(self, **args: Any) -> None:
        set_up(self, nn.ConvTranspose1d, args)
        self.causal = args["causal"]
        self.channels_last = args["channels_last"]

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        x = x.transpose(1, 2) if self.channels_last else x
        out = F.conv_transpose1d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )
        out = out.narrow(2, 0, x.shape[2] * self.stride[0]) if self.causal else out
        return out.transpose(1, 2) if self.channels_last else out

    def extra_repr(self) -> str:
        return super().extra_repr() + extras(self)

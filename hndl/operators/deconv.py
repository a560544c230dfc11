from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import UP2, advice, arguments, relation, validate
from ._convolving import reference, set_up


@operator(
    "deconv",
    summary="Enlarge an image with a learned transposed convolution.",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    relation=relation,
    shape_text=(
        "`H_out = (H_in - 1)*stride - 2*padding + dilation*(kernel_size - 1) + output_padding + 1`, "
        "and likewise the width."
    ),
    args=arguments(2, transposed=True),
    policies={"up2": UP2},
    validate=validate,
    examples=[
        Example(
            'linear()\nreshape(8)\ndeconv(4, policy="up2")\nrelu()\ndeconv(policy="up2")',
            ("B", 10),
            ("B", 3, 12, 12),
            "The output fixes the size of the first image, and so the width of `linear`.",
        ),
        Example("deconv(6, 3, stride=2, padding=1, output_padding=1, groups=2)", ("B", 4, "H", "W")),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("ConvTranspose2d", "LazyConvTranspose2d", "Conv2DTranspose", "ConvTranspose", "Deconv2d"),
)
class Deconv(nn.ConvTranspose2d):
    """PyTorch's `ConvTranspose2d` on `[B, C, H, W]`: each input pixel adds a copy of the kernel, scaled by its value,
    to the output, and the copies are `stride` apart. `weight` is `[in_channels, out_channels / groups, height, width]`
    and `bias` is `[out_channels]`; pairs are (height, width).

    `padding` shrinks the output. With `groups="depthwise"`, an `out_channels` that nothing else fixes equals
    `in_channels`. Training and evaluation are alike, except that `spectral_norm` refines its estimate only in training.
    """

    padding: tuple[int, ...]

    def __init__(self, **args: Any) -> None:
        set_up(self, nn.ConvTranspose2d, args)

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return F.conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )

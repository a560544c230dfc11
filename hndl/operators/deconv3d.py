from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, operator
from ._convolution import UP2, advice, arguments, relation, validate
from ._convolving import reference, set_up


@operator(
    "deconv3d",
    identity="hndl.deconv3d",
    summary="Enlarge a volume or a video with a learned transposed convolution.",
    shape="x[B, C_in, D_in, H_in, W_in] -> out[B, C_out, D_out, H_out, W_out]",
    relation=relation,
    shape_text=(
        "`D_out = (D_in - 1)*stride - 2*padding + dilation*(kernel_size - 1) + output_padding + 1`, "
        "and likewise `H` and `W`."
    ),
    args=arguments(3, transposed=True),
    policies={"up2": UP2},
    validate=validate,
    examples=[
        Example(
            'linear()\nreshape(4)\ndeconv3d(policy="up2")', ("B", 6), ("B", 2, 4, 6, 4), "The output fixes the sizes."
        ),
        Example("deconv3d(4, (1, 2, 2), stride=(1, 2, 2))", ("B", 3, "T", 4, 5), note="Each frame on its own."),
    ],
    category="convolution",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("ConvTranspose3d", "LazyConvTranspose3d", "Conv3DTranspose"),
)
class Deconv3d(nn.ConvTranspose3d):
    """PyTorch's `ConvTranspose3d` on `[B, C, D, H, W]`: each input value adds a copy of the kernel, scaled by it, to
    the output, and the copies are `stride` apart. `weight` is `[in_channels, out_channels / groups, depth, height,
    width]`, and triples are in that order too. `padding`, `groups="depthwise"` and `spectral_norm` are as in `deconv`.
    """

    padding: tuple[int, ...]

    def __init__(self, **args: Any) -> None:
        set_up(self, nn.ConvTranspose3d, args)

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return F.conv_transpose3d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )

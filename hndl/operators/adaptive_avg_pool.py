from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    for axis, size in enumerate(s.args["output_size"] or (), 2):
        s.axis("out", axis, size, because=["output_size"])
    height = s.axis("out", 2)
    width = s.axis("out", 3)
    if height is not None and width is not None:
        s.arg("output_size", (height, width), because=[("out", 2), ("out", 3)])


def _reference(module: AdaptiveAvgPool) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        for axis, count in enumerate(module.output_size, 2):
            size = x.shape[axis]
            bins = [(index * size // count, math.ceil((index + 1) * size / count)) for index in range(count)]
            x = torch.stack([x.narrow(axis, start, end - start).mean(axis) for start, end in bins], axis)
        return x

    return run


@operator(
    "adaptive_avg_pool",
    summary="Average an image of any size down to a fixed size.",
    shape="x[B, C, H_in, W_in] -> out[B, C, H_out, W_out]",
    relation=_relation,
    shape_text="`(H_out, W_out)` is `output_size`.",
    args={
        "output_size": Arg("pair", inferable=True, min=1, known_as=("size",), help="Height and width of the output.")
    },
    examples=[
        Example("adaptive_avg_pool(2)\nflatten()\nlinear(5)", ("B", 3, "H", "W"), note="One head for every size."),
        Example("adaptive_avg_pool()", ("B", 3, 10, 9), ("B", 3, 4, 2), "The output fixes the size."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("AdaptiveAvgPool2d", "AdaptiveAveragePooling2D"),
)
class AdaptiveAvgPool(nn.AdaptiveAvgPool2d):
    """PyTorch's `AdaptiveAvgPool2d` on `[B, C, H, W]`. Output row `i` is the mean of the input's rows from
    `floor(i * H_in / H_out)` up to `ceil((i + 1) * H_in / H_out)`, and likewise the columns. There are no parameters.

    On MPS, PyTorch can only pool sizes that divide, so other sizes are pooled on the CPU.
    """

    output_size: tuple[int, int]

    def __init__(self, output_size: tuple[int, int]) -> None:
        super().__init__(output_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # MPS can pool only to a size that divides the input's.
        if isinstance(x, torch.Tensor) and x.is_mps and any(a % b for a, b in zip(x.shape[2:], self.output_size)):
            return super().forward(x.cpu()).to(x.device)
        return super().forward(x)

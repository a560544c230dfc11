from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import image, image_advice, stretch


def _relation(s: NodeView) -> None:
    image(s)
    factor = s.args["upscale_factor"]
    given = s.axis("x", 1)
    made = s.axis("out", 1)
    if given is not None:
        message = f"pixel_shuffle({factor}) needs a multiple of {factor**2} channels, but {s.show('x')} has {given}"
        remedy = f"give the layer before it {factor**2} channels for each one that should remain"
        s.require(given, "%", factor**2, message, because=[("x", 1)], help=remedy)
        s.axis("out", 1, given // factor**2, because=[("x", 1)], rule=f"{given} / {factor}²")
    elif made is not None:
        s.axis("x", 1, made * factor**2, because=[("out", 1)], rule=f"{made} × {factor}²")
    stretch(s, 2, factor)
    stretch(s, 3, factor)


def _reference(module: PixelShuffle) -> Callable[..., torch.Tensor]:
    factor = module.upscale_factor
    return lambda x: x.unflatten(1, (-1, factor, factor)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)


@operator(
    "pixel_shuffle",
    summary="Trade channels for resolution.",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    relation=_relation,
    shape_text="`C_in = C_out * upscale_factor**2`, and the height and width grow by `upscale_factor`.",
    args={"upscale_factor": Arg(int, min=1, known_as=("block_size", "scale_factor"), help="How much each side grows.")},
    examples=[
        Example(
            'conv(policy="same3")\npixel_shuffle(3)', ("B", 4, 5, 5), ("B", 2, 15, 15), "The output fixes the channels."
        ),
        Example("pixel_shuffle(2)", ("B", 8, "H", "W")),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("depth_to_space", "subpixel"),
    hints={
        "depth_to_space": (
            "here it is called pixel_shuffle, which takes the channels in PyTorch's order, not TensorFlow's"
        ),
    },
)
class PixelShuffle(nn.PixelShuffle):
    """PyTorch's `PixelShuffle` on `[B, C, H, W]`. With `r = upscale_factor`,
    `out[b, c, r*h + i, r*w + j] = x[b, c*r*r + i*r + j, h, w]`. There are no parameters.
    """

from __future__ import annotations

import itertools
from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import axis_noun
from ._relations import image, image_advice, stretch


def _relation(s: NodeView) -> None:
    image(s)
    factor = s.args["downscale_factor"]
    stretch(s, 1, factor**2)
    for axis in (2, 3):
        given = s.axis("x", axis)
        made = s.axis("out", axis)
        if given is not None:
            noun = axis_noun(4, axis)
            message = f"pixel_unshuffle cannot cut the {noun} {given} of {s.show('x')} into blocks of {factor}"
            remedy = f"pad or resize the image so that its height and width are multiples of {factor}"
            s.require(given, "%", factor, message, because=["downscale_factor", ("x", axis)], help=remedy)
            s.axis("out", axis, given // factor, because=[("x", axis)], rule=f"{given} / {factor}")
        elif made is not None:
            s.axis("x", axis, made * factor, because=[("out", axis)], rule=f"{made} × {factor}")


def _reference(module: PixelUnshuffle) -> Callable[..., torch.Tensor]:
    factor = module.downscale_factor
    offsets = list(itertools.product(range(factor), repeat=2))
    return lambda x: torch.stack([x[:, :, i::factor, j::factor] for i, j in offsets], 2).flatten(1, 2)


@operator(
    "pixel_unshuffle",
    identity="hndl.pixel_unshuffle",
    summary="Trade resolution for channels.",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    relation=_relation,
    shape_text="`C_out = C_in * downscale_factor**2`, and `downscale_factor` divides the height and the width.",
    args={
        "downscale_factor": Arg(
            int, min=1, known_as=("block_size", "scale_factor"), help="How many times smaller each side gets."
        )
    },
    examples=[
        Example("pixel_unshuffle(2)", ("B", 3, "H", "W"), note="Any even size."),
        Example(
            'conv(policy="same3")\npixel_unshuffle(3)',
            ("B", 4, 6, 9),
            ("B", 18, 2, 3),
            "The output fixes the channels.",
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("space_to_depth",),
    hints={
        "space_to_depth": (
            "here it is called pixel_unshuffle, which gives the channels in PyTorch's order, not TensorFlow's"
        ),
    },
)
class PixelUnshuffle(nn.PixelUnshuffle):
    """PyTorch's `PixelUnshuffle` on `[B, C, H, W]`, which undoes `pixel_shuffle`. With `r = downscale_factor`,
    `out[b, c*r*r + i*r + j, h, w] = x[b, c, r*h + i, r*w + j]`. There are no parameters.
    """

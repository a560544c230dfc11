from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._relations import image, image_advice


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("x") != 4:
        yield Advice("dropout(p) takes any shape, and drops single values")
    yield from image_advice(s)


def _reference(module: Dropout2d) -> Callable[..., torch.Tensor]:
    return lambda x: x * F.dropout(torch.ones_like(x[:, :, :1, :1]), module.p, module.training)


@operator(
    "dropout2d",
    identity="hndl.dropout2d",
    summary="Zero whole channels of an image while training.",
    shape="x[B, C, H, W] -> out[B, C, H, W]",
    relation=image,
    shape_text="An image that seems to have its channels last gets a warning.",
    args={"p": Arg(float, 0.5, min=0, max=1, known_as=("rate", "prob"), help="The chance that a channel is dropped.")},
    examples=[Example("conv(8, 3)\ndropout2d(0.2)", ("B", 3, "H", "W"))],
    category="regularization",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("SpatialDropout2D",),
)
class Dropout2d(nn.Dropout2d):
    """In training, each channel of each example becomes 0 with probability `p`, and the others are divided by `1 - p`.

    In eval mode `out = x`. The default `p` is PyTorch's 0.5, while that of `dropout` is 0.1.
    """

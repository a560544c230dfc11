from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import names_in
from ..text import listing
from ._interpolation import MODES, resampled
from ._relations import image, image_advice


def _relation(s: NodeView) -> None:
    image(s)
    for axis, name in ((2, "height"), (3, "width")):
        value = s.args[name]
        size = s.axis("out", axis)
        if value == "like":
            if "like" not in s.inputs:
                message = f'resize has {name}="like", but no tensor to be like'
                s.error("E_ARGUMENT", message, because=[name], help="pass one, as in resize(like=skip)")
        elif value is not None:
            message = f"resize has {name}={value}, but its output must be {s.show('out')}"
            s.require(size, "==", value, message, because=[name, ("out", axis)])
            s.axis("out", axis, value, because=[name])
        elif not (free := names_in(size)):
            s.arg(name, size, because=[("out", axis)])
        elif "like" in s.inputs:
            s.arg(name, "like", because=[("like", axis)])
        else:
            message = f"the {name} of resize would be {size}, which changes with the free axis {listing(free, 'or')}"
            remedy = "name a tensor that has this size, as in resize(like=skip)"
            s.error("E_CONSTRAINT", message, because=[("out", axis)], help=remedy)


def _size(what: str, *known_as: str) -> Arg:
    text = f'{what} of the output. It is inferred as "like" when it follows a free axis of that tensor.'
    return Arg(int, inferable=True, min=1, words=("like",), known_as=known_as, help=text)


def _reference(module: Resize) -> Callable[..., torch.Tensor]:
    return lambda x, like=None: resampled(x, module.size if like is None else like.shape[2:], module.mode)


@operator(
    "resize",
    summary="Interpolate an image to a size that is given, inferred or that of another tensor.",
    shape="x[B, C, H_in, W_in], like?[B, C_like, H, W]:any -> out[B, C, H, W]",
    relation=_relation,
    shape_text="`H` is `height` and `W` is `width`.",
    args={
        "height": _size("Height", "target_height"),
        "width": _size("Width", "target_width"),
        "mode": Arg(
            str, "bilinear", choices=MODES, positional=False, known_as=("interpolation",), help="How to interpolate."
        ),
    },
    examples=[
        Example('resize(6, 10, mode="bicubic")', ("B", 3, "H", "W"), note="Any size in, one size out."),
        Example('resize(mode="nearest")', ("B", 3, 5, 7), ("B", 3, 8, 8), "The output fixes the size."),
        Example(
            'skip = conv(4, policy="same3")\nmax_pool(2)\nconcat(skip, resize(like=skip))',
            ("B", 3, "H", "W"),
            note="A skip connection that fits at odd sizes too.",
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=image_advice,
    reference=_reference,
    known_as=("interpolate", "Resizing"),
    hints={
        "interpolate": "use resize(height, width), which is bilinear unless you set mode, or upsample(scale_factor)",
    },
)
class Resize(nn.Module):
    """PyTorch's `interpolate` on `[B, C, H, W]`, without `align_corners` and without antialiasing, so a large reduction
    skips pixels; `adaptive_avg_pool` averages them all. Only the size of `like` is read. There are no parameters.
    """

    def __init__(self, height: Any, width: Any, mode: str) -> None:
        super().__init__()
        self.size = (height, width)
        self.mode = mode

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        return F.interpolate(x, self.size if like is None else like.shape[2:], mode=self.mode)

    def extra_repr(self) -> str:
        return f"{self.size[0]}, {self.size[1]}, mode={self.mode!r}"

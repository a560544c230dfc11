"""The arguments and shape rules of `resize` and `upsample`, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..operator import Arg, NodeView
from ..shapes import names_in
from ..text import listing
from ._interpolation import MODES, resampled
from ._relations import image, per_axis, stretch

_SIDES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
_MODES = {1: ("nearest", "linear"), 2: MODES, 3: ("nearest", "trilinear")}
_ALIGN_CORNERS = Arg(bool, False, positional=False, help="Keep the centres of the corner pixels in place.")


def _mode(dimensions: int, default: str) -> Arg:
    choices = _MODES[dimensions]
    return Arg(str, default, choices=choices, positional=False, known_as=("interpolation",), help="How to interpolate.")


def resize_arguments(dimensions: int, mode: str) -> dict[str, Arg]:
    args = {}
    for side in _SIDES[dimensions]:
        text = f'{side.title()} of the output. It is inferred as "like" when it follows a free axis of that tensor.'
        args[side] = Arg(int, inferable=True, min=1, words=("like",), known_as=(f"target_{side}",), help=text)
    return args | {"mode": _mode(dimensions, mode), "align_corners": _ALIGN_CORNERS}


def resize_relation(s: NodeView) -> None:
    image(s)
    for axis, name in enumerate(_SIDES[len(s.shape("out") or ()) - 2], 2):
        value = s.args[name]
        size = s.axis("out", axis)
        if value == "like":
            if "like" not in s.inputs:
                message = f'{s.alias} has {name}="like", but no tensor to be like'
                s.error("E_ARGUMENT", message, because=[name], help=f"pass one, as in {s.alias}(like=skip)")
        elif value is not None:
            message = f"{s.alias} has {name}={value}, but its output must be {s.show('out')}"
            s.require(size, "==", value, message, because=[name, ("out", axis)])
            s.axis("out", axis, value, because=[name], role="pixels")  # so that it is not taken for a layer's width
        elif not (free := names_in(size)):
            s.arg(name, size, because=[("out", axis)])
        elif "like" in s.inputs:
            s.arg(name, "like", because=[("like", axis)])
        else:
            message = f"the {name} of {s.alias} would be {size}, which changes with the free axis {listing(free, 'or')}"
            remedy = f"name a tensor that has this size, as in {s.alias}(like=skip)"
            s.error("E_CONSTRAINT", message, because=[("out", axis)], help=remedy)


def resize_reference(module: Any) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        return resampled(x, module.size if like is None else like.shape[2:], module.mode, module.align_corners)

    return run


def resize_validate(args: Mapping[str, Any]) -> None:
    if args["align_corners"] and args["mode"] == "nearest":
        raise ValueError("align_corners means nothing when pixels are only repeated; remove it, or change the mode")


def upsample_arguments(dimensions: int) -> dict[str, Arg]:
    kind = {1: int, 2: "pair", 3: "triple"}[dimensions]
    resize = "resize" if dimensions == 2 else f"resize{dimensions}d"
    return {
        "scale_factor": Arg(
            kind, 2, min=1, known_as=("scale", "factor"), help=f"A whole factor; `{resize}` gives any other size."
        ),
        "mode": _mode(dimensions, "nearest"),
        "align_corners": _ALIGN_CORNERS,
    }


def upsample_validate(args: Mapping[str, Any]) -> None:
    if args["align_corners"] and args["mode"] == "nearest":
        linear = _MODES[len(per_axis(args["scale_factor"], 1))][1]
        raise ValueError(
            f'align_corners means nothing when pixels are only repeated; remove it, or add mode="{linear}"'
        )


def upsample_relation(s: NodeView) -> None:
    image(s)
    for axis, factor in enumerate(per_axis(s.args["scale_factor"], 1), 2):
        stretch(s, axis, factor)


def upsample_reference(module: Any) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        sizes = [size * factor for size, factor in zip(x.shape[2:], per_axis(module.scale_factor, 1))]
        return resampled(x, sizes, module.mode, module.align_corners)

    return run

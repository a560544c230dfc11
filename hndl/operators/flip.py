from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._new_axes import distinct_axes


def _validate(args: Mapping[str, Any]) -> None:
    if not args["dims"]:
        raise ValueError("dims must name the axes to reverse; flip(-1) reverses the last")


def _relation(s: NodeView) -> None:
    if rank := s.rank("x"):
        distinct_axes(s, "dims", rank)


def _reference(module: Flip) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        for axis in module.dims:
            x = torch.stack(x.unbind(axis)[::-1], axis)
        return x

    return run


@operator(
    "flip",
    identity="hndl.flip",
    summary="Reverse the order along some axes.",
    shape="x[B, ...]:any -> out[B, ...]:any",
    relation=_relation,
    shape_text="`dims` are any axes but the batch.",
    args={"dims": Arg("ints", (), known_as=("dim", "axis"), help="The axes to reverse; never the batch.")},
    positional_rest="dims",
    validate=_validate,
    examples=[
        Example("flip(1)", ("B", "T", 8), note="Read a sequence backwards."),
        Example("flip(-2, -1)", ("B", 3, "H", "W"), note="Turn an image by 180 degrees."),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=_reference,
    hints={
        "hflip": "flip(-1) mirrors an image from left to right",
        "vflip": "flip(-2) turns an image upside down",
        "fliplr": "PyTorch's fliplr is flip(1); flip(-1) mirrors an image from left to right",
    },
)
class Flip(nn.Module):
    """`out = x.flip(dims)`. Padding moves with the rest, so flip a padded sequence's mask too."""

    def __init__(self, dims: tuple[int, ...]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.flip(self.dims)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.dims))

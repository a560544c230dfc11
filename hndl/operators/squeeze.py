from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ..shapes import same
from ..text import listing
from ._new_axes import distinct_axes, ranks_apart, same_without


def _validate(args: Mapping[str, Any]) -> None:
    if not args["dim"]:
        raise ValueError("dim must name the axes to remove, or a batch of one would go too; write squeeze(-1)")


def _relation(s: NodeView) -> None:
    if rank := s.rank("x"):
        distinct_axes(s, "dim", rank)  # before the result's rank is set, since a wrong axis may leave it none
    if rank := ranks_apart(s, "out", "x", len(s.args["dim"])):
        axes = distinct_axes(s, "dim", rank)
        for axis in axes:
            size = s.axis("x", axis)
            message = f"squeeze removes axes of size 1, but axis {axis} of {s.show('x')} has size {size}"
            s.require(size, "==", 1, message, because=["dim", ("x", axis)])
            s.axis("x", axis, 1, rule="squeeze removes it")
        same_without(s, "out", "x", axes)


def _advice(s: NodeView) -> Iterator[Advice]:
    shape = s.shape("x") or ()
    ones = tuple(axis for axis, size in enumerate(shape) if same(size, 1))
    picked = {axis % len(shape) for axis in s.args["dim"] if -len(shape) <= axis < len(shape)}
    if not s.failed or picked <= {0, *ones}:
        return
    if ones:
        yield Advice(f"the size is 1 on axis {listing(ones)}", arguments={"dim": ones}, likely=True)
    else:
        yield Advice("no axis has size 1; mean or sum removes a longer one, and flatten() merges them all")


def _reference(module: Squeeze) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        for axis in sorted((axis % x.dim() for axis in module.dim), reverse=True):
            x = x.select(axis, 0)
        return x

    return run


@operator(
    "squeeze",
    identity="hndl.squeeze",
    summary="Remove axes of size 1.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="`out` has the axes of `x` without those in `dim`, whose sizes are 1.",
    args={"dim": Arg("ints", (), known_as=("axis", "dims"), help="The axes to remove; never the batch.")},
    positional_rest="dim",
    validate=_validate,
    examples=[
        Example("linear()\nsqueeze(-1)", ("B", 8), note="One score for each example; the width is inferred."),
        Example("squeeze(2, 3)", ("B", 6, 1, 1)),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
)
class Squeeze(nn.Module):
    """`out = x.squeeze(dim)`. Unlike in PyTorch, the axes must be named, and one whose size is not 1 is an error."""

    def __init__(self, dim: tuple[int, ...]) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.squeeze(self.dim)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.dim))

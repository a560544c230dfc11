"""What the adaptive pools share, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ..operator import Arg, NodeView
from ._relations import image, per_axis


def arguments(dimensions: int) -> dict[str, Arg]:
    kind = {1: int, 2: "pair", 3: "triple"}[dimensions]
    sides = {1: "Length", 2: "Height and width", 3: "Depth, height and width"}[dimensions]
    return {"output_size": Arg(kind, inferable=True, min=1, known_as=("size",), help=f"{sides} of the output.")}


def relation(s: NodeView) -> None:
    image(s)
    if s.args["output_size"] is not None:
        for axis, size in enumerate(per_axis(s.args["output_size"], 1), 2):
            s.axis("out", axis, size, because=["output_size"])
    sizes = (s.shape("out") or ())[2:]
    if all(size is not None for size in sizes):
        because = [("out", axis) for axis in range(2, 2 + len(sizes))]
        s.arg("output_size", sizes if len(sizes) > 1 else sizes[0], because=because)


def reference(reduce: Callable[..., torch.Tensor]) -> Callable[[Any], Callable[..., torch.Tensor]]:
    """Visit the bins one at a time, along one axis after another."""

    def pool(module: Any, x: torch.Tensor) -> torch.Tensor:
        for axis, count in enumerate(per_axis(module.output_size, 1), 2):
            size = x.shape[axis]
            bins = [(index * size // count, math.ceil((index + 1) * size / count)) for index in range(count)]
            x = torch.stack([reduce(x.narrow(axis, start, end - start), axis) for start, end in bins], axis)
        return x

    return lambda module: lambda x: pool(module, x)

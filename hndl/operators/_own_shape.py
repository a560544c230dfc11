"""What `constant` and `parameter` share: a shape of their own, and only the batch size from their input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..operator import Arg, NodeView
from ..shapes import Dim
from ..shapes.text import MAX_RANK

SHAPE = Arg("ints", (), min=1, known_as=("size",), help="The sizes after the batch.")
SHAPE_TEXT = "`out` is `[B, *shape]`. Without a shape, it takes the one that its reader needs."


def validate_shape(args: Mapping[str, Any]) -> None:
    sizes = len(args["shape"])
    if sizes >= MAX_RANK:
        raise ValueError(f"shape has {sizes} sizes, but {MAX_RANK - 1} is the most; leave the batch axis out")


def own_shape(s: NodeView) -> None:
    if shape := s.args["shape"]:
        s.rank("out", len(shape) + 1)
    for axis, size in enumerate(shape, 1):
        s.axis("out", axis, size, because=["shape"])
    for axis, size in enumerate(s.shape("out") or ()):
        if axis and isinstance(size, Dim) and not shape:
            message = f"{s.alias} would have to be {s.show('out')}, but only its batch size can be free"
            remedy = f"write its shape with 1 in place of {size}, and join it with broadcast_add or broadcast_mul"
            s.error("E_CONSTRAINT", message, because=[("out", axis)], help=remedy)


def store_shape(
    args: Mapping[str, Any], input_shapes: Mapping[str, Any], output_shapes: Mapping[str, Any]
) -> dict[str, Any]:
    return {"shape": args["shape"] or output_shapes["out"][1:]}

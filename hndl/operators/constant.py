from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Dim
from ._numbers import must_fit


def _validate(args: Mapping[str, Any]) -> None:
    if len(args["shape"]) > 4:
        raise ValueError(f"shape has {len(args['shape'])} sizes, but 4 is the most; leave the batch axis out")


def _relation(s: NodeView) -> None:
    must_fit(s, "value")
    if shape := s.args["shape"]:
        s.rank("out", len(shape) + 1)
    for axis, size in enumerate(shape, 1):
        s.axis("out", axis, size, because=["shape"])
    for axis, size in enumerate(s.shape("out") or ()):
        if axis and isinstance(size, Dim) and not shape:
            message = f"constant would have to be {s.show('out')}, but only its batch size can be free"
            remedy = f"write its shape with 1 in place of {size}, and join it with broadcast_add or broadcast_mul"
            s.error("E_CONSTRAINT", message, because=[("out", axis)], help=remedy)


@operator(
    "constant",
    summary="Make a tensor that is filled with one value.",
    shape="x[B, ...]:any -> out",
    relation=_relation,
    shape_text="`out` is `[B, *shape]`. Without a shape, it takes the one that its reader needs.",
    args={
        "shape": Arg("ints", (), min=1, known_as=("size",), help="The sizes after the batch."),
        "value": Arg(float, 0.0, positional=False, known_as=("fill_value",), help="The value of every element."),
    },
    positional_rest="shape",
    validate=_validate,
    finalize=lambda args, input_shapes, output_shapes: {"shape": args["shape"] or output_shapes["out"][1:]},
    examples=[
        Example("concat(x, constant(1, 8, 8, value=1))", ("B", 3, 8, 8), note="A fourth channel of ones."),
        Example("sub(constant(value=1), x)", ("B", 8), note="The shape is inferred."),
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.ones(len(x), *module.shape, device=x.device) * module.value,
    known_as=("full", "zeros"),
)
class Constant(nn.Module):
    """Takes only the batch size and the device from `x`. The dtype is the model's, also after `model.half()`.

    Nothing in it trains, and no gradient reaches `x`.
    """

    like: torch.Tensor

    def __init__(self, shape: tuple[int, ...], value: float) -> None:
        super().__init__()
        self.shape = shape
        self.value = value
        # Holds nothing, but is converted whenever the model is.
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.new_full((x.shape[0], *self.shape), self.value, dtype=self.like.dtype)

    def extra_repr(self) -> str:
        return f"{', '.join(map(str, self.shape))}, value={self.value}"

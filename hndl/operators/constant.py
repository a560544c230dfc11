from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._numbers import must_fit
from ._own_shape import SHAPE, SHAPE_TEXT, own_shape, store_shape, validate_shape


def _relation(s: NodeView) -> None:
    must_fit(s, "value")
    own_shape(s)


@operator(
    "constant",
    summary="Make a tensor that is filled with one value.",
    shape="x[B, ...]:any -> out",
    relation=_relation,
    shape_text=SHAPE_TEXT,
    args={
        "shape": SHAPE,
        "value": Arg(float, 0.0, positional=False, known_as=("fill_value",), help="The value of every element."),
    },
    positional_rest="shape",
    validate=validate_shape,
    finalize=store_shape,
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

    Nothing in it trains, and no gradient reaches `x`. `parameter` makes a tensor that is learned.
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

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, operator
from ._own_shape import SHAPE, SHAPE_TEXT, own_shape, store_shape, validate_shape


@operator(
    "parameter",
    identity="hndl.parameter",
    summary="Make a learned tensor, the same for every example.",
    shape="x[B, ...]:any -> out",
    relation=own_shape,
    shape_text=SHAPE_TEXT,
    args={"shape": SHAPE},
    positional_rest="shape",
    validate=validate_shape,
    finalize=store_shape,
    examples=[
        Example("concat(parameter(4, 16), x)", ("B", "T", 16), note="Four register tokens in front of a sequence."),
        Example("add(x, parameter())", ("B", 6, 8), note="Learned positions. The shape is inferred."),
        Example(
            'broadcast_mul(x, parameter(1, 8, init={"weight": 1}))', ("B", "T", 8), note="A gain for each feature."
        ),
    ],
    category="core",
    capabilities=STANDARD,
    reference=lambda module: lambda x: torch.stack([module.weight] * len(x)),
    hints={
        **dict.fromkeys(
            ("Parameter", "param", "add_weight"),
            'write parameter with the sizes after the batch, as in parameter(1, 64); init={"weight": 0} sets its start',
        ),
        **dict.fromkeys(("value=", "init_value="), 'set its first value with init={"weight": 0}'),
    },
)
class Parameter(nn.Module):
    """`out[i] = weight` for every example `i`. It takes only the batch size from `x`, which gets no gradient.

    `weight` has the shape `shape`, with no batch axis. It is drawn from a normal distribution with a deviation of 0.02,
    unless `init={"weight": ...}` says otherwise. `param_groups` gives it no weight decay.

    `out` is a view of `weight`, not a copy, so clone it before you change it in place.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(shape), std=0.02))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.weight.expand(x.shape[0], *self.shape)

    def no_weight_decay(self) -> set[str]:
        """The parameters that an optimizer should not decay."""
        return {"weight"}

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import chosen_axis


def _relation(s: NodeView) -> None:
    chosen_axis(s, "x", "dim")


def _reference(module: Cumsum) -> Callable[..., torch.Tensor]:
    def running_total(x: torch.Tensor) -> torch.Tensor:
        size = x.shape[module.dim]
        up_to = x.new_ones(size, size).triu()
        return (x.movedim(module.dim, -1) @ up_to).movedim(-1, module.dim)

    return running_total


@operator(
    "cumsum",
    identity="hndl.cumsum",
    summary="Keep a running total along one axis.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`dim` is any axis but the batch.",
    args={"dim": Arg(int, known_as=("axis",), help="The axis to add along; never the batch.")},
    examples=[
        Example("linear(2)\ncumsum(1)", ("B", "T", 8), note="A path, from its steps."),
        Example("softplus()\ncumsum(-1)", ("B", 5), note="Values that rise, such as quantiles."),
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("cumulative_sum",),
)
class Cumsum(nn.Module):
    """`out[i] = x[0] + ... + x[i]` along `dim`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.cumsum(self.dim)

    def extra_repr(self) -> str:
        return str(self.dim)

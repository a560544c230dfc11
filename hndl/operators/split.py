from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._relations import chosen_axis, parts_of_sum, same_except, same_rank
from ._token_axis import cut_advice


def _relation(s: NodeView) -> None:
    if same_rank(s, "x", "first", "rest") and (axis := chosen_axis(s, "x", "dim")):
        same_except(s, axis, "x", "first", "rest")
        size = s.args["size"]
        whole = s.axis("x", axis)
        message = f"split takes {size} from axis {axis} of {s.show('x')}, which leaves nothing for the rest"
        s.require(whole, ">=", size and size + 1, message, because=["size", ("x", axis)])
        s.axis("first", axis, size, because=["size"])
        parts_of_sum(s, axis, "x", ("first", "rest"))
        s.arg("size", s.axis("first", axis), because=[("first", axis)])


@operator(
    "split",
    summary="Cut a tensor in two along one axis.",
    shape="x:any -> first:any, rest:any",
    relation=_relation,
    shape_text="The chosen axis of `first` is `size`, and `rest` has what remains.",
    args={
        "size": Arg(int, inferable=True, min=1, help="How many entries go to the first part."),
        "dim": Arg(int, 1, positional=False, known_as=("axis",), help="The axis to cut; never the batch."),
    },
    examples=[
        Example("a, b = split()\nadd(a, linear(b, 10))", ("B", 26), note="The join fixes the size."),
        Example("first, out = split(1)", ("B", "T", 8), note="Drop the first token."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=cut_advice,
    reference=lambda module: lambda x: x.split([module.size, x.shape[module.dim] - module.size], module.dim),
    hints={
        "split_size=": "split(size) gives the first size entries and the rest; for equal parts, use chunk(chunks)",
    },
)
class Split(nn.Module):
    """Returns `(first, rest)`, and so clears the current tensor. `chunk` cuts into equal parts."""

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.size = size
        self.dim = dim

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x.narrow(self.dim, 0, self.size), x.narrow(self.dim, self.size, x.shape[self.dim] - self.size)

    def extra_repr(self) -> str:
        return f"{self.size}, dim={self.dim}"

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._new_axes import chosen_axes, ranks_apart, same_without
from ._relations import resize_advice, same_rank


def _relation(s: NodeView) -> None:
    for port in (*s.inputs, "out"):
        s.dtype(port, s.dtype("x0"))
    same_rank(s, *s.inputs)
    if rank := ranks_apart(s, "x0", "out", 1):
        (axis,) = chosen_axes(s, "dim", rank, "the result")
        s.axis("out", axis, len(s.inputs), rule=f"{len(s.inputs)} tensors")
        same_without(s, "x0", "out", [axis])


def _reference(module: Stack) -> Callable[..., torch.Tensor]:
    return lambda *tensors: torch.cat([x[None] for x in tensors]).movedim(0, module.dim)


@operator(
    "stack",
    identity="hndl.stack",
    summary="Join tensors of one shape along a new axis.",
    shape="x*[B, ...]:any -> out:any",
    relation=_relation,
    shape_text="`out` has the inputs' axes, and at `dim` one more, as long as there are inputs.",
    args={
        "input_count": Arg(int, min=2, positional=False, help="How many tensors are joined; the call sets it."),
        "dim": Arg(int, 1, positional=False, known_as=("axis",), help="The new axis's place; never before the batch."),
    },
    examples=[
        Example("stack(linear(x), linear(x))", ("B", 4), ("B", 2, 6), "Two vectors become two tokens."),
        Example("stack(real, imaginary, dim=-1)", {"real": ("B", "T"), "imaginary": ("B", "T")}),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=resize_advice,
    reference=_reference,
    hints={"*": "give the axis by keyword, as in stack(a, b, dim=1)"},
)
class Stack(nn.Module):
    """`out = torch.stack(tensors, dim)`. The inputs keep their order and must have one shape and one dtype.

    The default is axis 1, not PyTorch's 0, because the batch stays first. A negative `dim` counts from the end of the
    result. `concat` joins along an axis that is already there.
    """

    def __init__(self, input_count: int, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.stack(tensors, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ..shapes import axis_noun
from ._relations import chosen_axis, same_except, same_rank


def _relation(s: NodeView) -> None:
    rank = same_rank(s, "x", "out")
    axis = chosen_axis(s, "x", "dim")
    if axis is None or rank is None:
        return
    same_except(s, axis, "x", "out")
    size = s.axis("x", axis)
    half = s.axis("out", axis)
    if size is not None:
        because = [("x", axis)]
        message = f"glu halves the {axis_noun(rank, axis)} of {s.show('x')}, but {size} is odd"
        remedy = "make that size even, or choose another axis with dim"
        s.require(size, "%", 2, message, because=because, help=remedy)
        s.axis("out", axis, size // 2, because=because, rule=f"{size} / 2")
    elif half is not None:
        s.axis("x", axis, 2 * half, because=[("out", axis)], rule=f"2 × {half}")


def _advice(s: NodeView) -> Iterator[Advice]:
    if "dim" not in s.written and (s.rank("x") or 0) > 2:
        yield Advice("halve the channels, not the last axis, with dim=1", arguments={"dim": 1})


def _reference(module: GLU) -> Callable[..., torch.Tensor]:
    def glu(x: torch.Tensor) -> torch.Tensor:
        values, gates = x.chunk(2, module.dim)
        return values / (1 + torch.exp(-gates))

    return glu


@operator(
    "glu",
    identity="hndl.glu",
    summary="Gate the first half of an axis with the sigmoid of the second.",
    shape="x -> out",
    relation=_relation,
    shape_text="The axis `dim` has an even size in `x`, and half of that in `out`.",
    args={"dim": Arg(int, -1, known_as=("axis",), help="The axis to halve; never the batch.")},
    examples=[
        Example("linear()\nglu()", ("B", "T", 8), ("B", "T", 6), "The linear layer gets twice the output's width."),
        Example("conv1d(16, 1)\nglu(1)", ("B", 8, "L"), note="As in a Conformer's convolution module."),
    ],
    category="activation",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
)
class GLU(nn.GLU):
    """`out = a * sigmoid(b)`, where `a` and `b` are the halves of `x` along `dim` (Dauphin et al. 2017).

    It has no weights. `swiglu` is a whole gated feed-forward layer.
    """

"""What `mean`, `sum`, `amax`, `amin`, `var` and `std` share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..operator import Advice, Arg, NodeView
from ..operator.arguments import BadValue
from ._relations import chosen_axis


class _AxesArg(Arg):
    """One axis or several. A lone one is kept as an int, which is how saved plans and their digests have it."""

    def describe(self) -> str:
        return "an integer, or a tuple of different integers"

    def convert(self, value: Any) -> int | tuple[int, ...]:
        if not isinstance(value, tuple | list):
            return super().convert(value)
        try:
            axes = tuple(map(super().convert, value))
        except BadValue:
            raise BadValue(self.describe()) from None
        # PyTorch reads an empty tuple as every axis, the batch included.
        if not axes or len(set(axes)) < len(axes):
            raise BadValue(self.describe())
        return axes if len(axes) > 1 else axes[0]


DIM = _AxesArg(
    int, known_as=("axis", "axes", "dims"), help="The axis to reduce, or several, as in `(2, 3)`; never the batch."
)
KEEPDIM = Arg(bool, False, positional=False, known_as=("keepdims",), help="Keep those axes, with a size of 1.")
ARGS = {"dim": DIM, "keepdim": KEEPDIM}
SHAPE_TEXT = "`out` lacks the axes in `dim`, or has them with a size of 1 under `keepdim`."

SPREAD_ARGS = {
    "dim": DIM,
    "correction": Arg(
        float,
        1.0,
        min=0,
        max=1e9,
        positional=False,
        known_as=("ddof",),
        help="The divisor is the number of values minus this: 1 for a sample, 0 for a whole population.",
    ),
    "keepdim": KEEPDIM,
}
"""The arguments of `var` and `std`."""
SPREAD_SHAPE_TEXT = f"{SHAPE_TEXT} Those axes must hold more values than `correction`."


def reduction_hints(alias: str) -> dict[str, str]:
    return {"*": f"several axes go in one tuple, as in {alias}((2, 3)), and the other arguments by keyword"}


def spread_hints(alias: str) -> dict[str, str]:
    unbiased = "write correction=1 for unbiased=True, which is the default, and correction=0 for unbiased=False"
    return {"*": f"{reduction_hints(alias)['*']}; {unbiased}", "unbiased=": unbiased}


def as_tuple(dim: int | tuple[int, ...]) -> tuple[int, ...]:
    return dim if isinstance(dim, tuple) else (dim,)


def _reduced_axes(s: NodeView) -> list[int] | None:
    """The axes that `dim` picks, counted from the front; `None` while the rank is unknown."""
    dim = s.args["dim"]
    rank = s.rank("x")
    if isinstance(dim, int):
        axis = chosen_axis(s, "x", "dim")
        return None if axis is None or rank is None else [axis]
    if rank is None:
        return None
    if not all(-rank <= axis < rank for axis in dim):
        message = f"{s.alias} has dim={dim}, but {s.show('x')} has only {rank} axes"
        s.error("E_CONSTRAINT", message, because=["dim"], help=f"axes count from 0, the batch, to {rank - 1}")
    axes = [axis % rank for axis in dim]
    if 0 in axes:
        message = f"{s.alias} cannot work along the batch axis, which dim={dim} includes"
        s.error(
            "E_CONSTRAINT", message, because=["dim"], help="the first axis after the batch is 1, and the last is -1"
        )
    for axis in axes:
        if axes.count(axis) > 1:
            message = f"{s.alias} has dim={dim}, which picks axis {axis} of {s.show('x')} twice"
            s.error("E_CONSTRAINT", message, because=["dim"], help="list each axis once")
    return axes


def reduction(s: NodeView) -> None:
    keepdim = s.args["keepdim"]
    dropped = 0 if keepdim else len(as_tuple(s.args["dim"]))
    if s.rank("x") is None and (rank := s.rank("out")):
        s.rank("x", rank + dropped)
    axes = _reduced_axes(s)
    rank = s.rank("x")
    if axes is None or rank is None:
        return
    s.rank("out", rank - dropped)
    remaining = [axis for axis in range(1, rank) if keepdim or axis not in axes]
    for target, source in enumerate(remaining, 1):
        if source in axes:
            s.axis("out", target, 1, because=[("x", source)])
        else:
            s.same("x", source, "out", target)


def spread(s: NodeView) -> None:
    """A reduction that divides by the number of values minus `correction`, which must leave more than 0."""
    reduction(s)
    axes = _reduced_axes(s) or []
    sizes = [s.axis("x", axis) for axis in axes]
    if not sizes or any(size is None for size in sizes):
        return
    correction = s.args["correction"]
    least = math.floor(correction) + 1
    values = math.prod(sizes)
    message = (
        f"{s.alias} with correction={correction:g} needs at least {least} values, or it gives NaN, "
        f"but dim={s.args['dim']} of {s.show('x')} holds {values}"
    )
    remedy = "choose axes with more values, or write correction=0"
    s.require(values, ">=", least, message, because=[("x", axis) for axis in axes], help=remedy)


def reduction_advice(s: NodeView) -> Iterator[Advice]:
    if not s.args["keepdim"]:
        noun = "axis" if isinstance(s.args["dim"], int) else "axes"
        yield Advice(f"keep the {noun} that {s.alias} reduces with keepdim=True", arguments={"keepdim": True})


class Reduction(nn.Module):
    def __init__(self, dim: int | tuple[int, ...], keepdim: bool) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim

    def extra_repr(self) -> str:
        return f"{self.dim}, keepdim={self.keepdim}"


class Spread(nn.Module):
    def __init__(self, dim: int | tuple[int, ...], correction: float, keepdim: bool) -> None:
        super().__init__()
        self.dim = dim
        self.correction = correction
        self.keepdim = keepdim

    def extra_repr(self) -> str:
        return f"{self.dim}, correction={self.correction:g}, keepdim={self.keepdim}"


def gathered(x: torch.Tensor, module: Reduction | Spread) -> torch.Tensor:
    """For references: `x` in the shape of the result, with the values that make each entry on one more, last axis."""
    axes = [axis % x.dim() for axis in as_tuple(module.dim)]
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if module.keepdim or axis not in axes]
    return x.movedim(axes, list(range(-len(axes), 0))).reshape(*shape, -1)


def plain_variance(x: torch.Tensor, module: Spread) -> torch.Tensor:
    """For references: the variance by its definition."""
    values = gathered(x, module)
    deviations = values - values.mean(-1, keepdim=True)
    return deviations.square().sum(-1) / (values.shape[-1] - module.correction)

"""The shape rule of operators that add or remove axes and leave the others as they are."""

from __future__ import annotations

from collections.abc import Sequence

from ..operator import NodeView
from ..text import count


def chosen_axes(s: NodeView, name: str, rank: int, owner: str) -> list[int]:
    """The axes that the argument `name` picks among the `rank` axes of `owner`, counted from the front."""
    written = s.args[name]
    axes = []
    for axis in written if isinstance(written, tuple) else (written,):
        if not -rank <= axis < rank:
            message = f"{s.alias} picks axis {axis}, but {owner} has only {count(rank, 'axis', 'axes')}"
            s.error("E_CONSTRAINT", message, because=[name], help=f"axes count from 0, the batch, to {rank - 1}")
        if axis % rank == 0:
            message = f"{s.alias} picks axis {axis} of {owner}, but that place belongs to the batch"
            remedy = "the first axis after the batch is 1"
            if rank == 1:
                remedy = "this tensor has no other axis; unsqueeze(1) adds one"
            s.error("E_CONSTRAINT", message, because=[name], help=remedy)
        axes.append(axis % rank)
    return axes


def distinct_axes(s: NodeView, name: str, rank: int) -> list[int]:
    """Like `chosen_axes`, for the axes of `x` where none may be picked twice."""
    axes = chosen_axes(s, name, rank, s.show("x"))
    for axis in axes:
        if axes.count(axis) > 1:
            message = f"{s.alias} picks axis {axis} of {s.show('x')} twice"
            s.error("E_CONSTRAINT", message, because=[name], help="list each axis once")
    return axes


def ranks_apart(s: NodeView, shorter: str, longer: str, extra: int) -> int | None:
    """Give `longer` that many more axes than `shorter`, and return its rank once that is known."""
    if rank := s.rank(shorter):
        return s.rank(longer, rank + extra)
    rank = s.rank(longer)
    if rank and rank > extra:  # otherwise the caller finds that an axis is out of range, which says more
        s.rank(shorter, rank - extra)
    return rank


def same_without(s: NodeView, shorter: str, longer: str, axes: Sequence[int]) -> None:
    """`shorter` has the sizes of `longer` without these axes."""
    kept = [axis for axis in range(s.rank(longer) or 0) if axis not in axes]
    for position, axis in enumerate(kept):
        s.same(shorter, position, longer, axis)

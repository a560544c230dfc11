"""Track where the examples lie in a batch that holds other axes too, so that it is taken apart as it was put together.

The order is stored as the role of the batch size, which follows that size through the layers that copy it.
"""

from __future__ import annotations

from typing import NamedTuple

from ..operator import NodeView
from ..shapes import Dim, Size, Undecidable, parse_size, same

_PREFIX = "batch order"


class BatchOrder(NamedTuple):
    """A batch whose rows run over `outer` slowest, then over the `examples`, and fastest over all the rest."""

    outer: Size
    examples: Size
    names: tuple[str, ...] = ()
    """The factors, as the pattern that put the batch together named them."""
    sizes: tuple[Size, ...] = ()
    """The size of each of those."""

    @property
    def role(self) -> str:
        sizes = " ".join(map(str, self.sizes))
        return "|".join((_PREFIX, str(self.outer), str(self.examples), " ".join(self.names), sizes))


def batch_order(s: NodeView, port: str) -> BatchOrder | None:
    """The order of a port's batch, or `None` if it is not known, as after a custom operator that changes the batch."""
    batch = s.batch(port)
    if isinstance(batch, Dim) and batch.name:
        return BatchOrder(outer=1, examples=batch)
    role = s.role(port, 0)
    if not role.startswith(_PREFIX):
        return None
    _, outer, examples, names, sizes = role.split("|")
    return BatchOrder(
        outer=parse_size(outer),
        examples=parse_size(examples),
        names=tuple(names.split()),
        sizes=tuple(map(parse_size, sizes.split())),
    )


def divides(part: Size, whole: Size) -> bool:
    """Whether `whole` is a multiple of `part` at every size."""
    try:
        return same(whole % part, 0)
    except Undecidable:
        return False


def joined_role(s: NodeView) -> str:
    """The role of the inputs' batches laid end to end, if they all have one size and one order."""
    first = s.inputs[0]
    order = batch_order(s, first)
    if order is None:
        return ""
    for port in s.inputs:
        other = batch_order(s, port)
        if not (other and same(other.outer, order.outer) and same(s.batch(port), s.batch(first))):
            return ""
    return BatchOrder(len(s.inputs) * order.outer, order.examples).role


def cut_role(s: NodeView, parts: int) -> str:
    """The role of each of the equal parts of the batch of `x`. Warns if the cut goes through the examples."""
    order = batch_order(s, "x")
    if order is None:
        return ""
    if divides(parts, order.outer):
        return BatchOrder(order.outer // parts, order.examples).role
    if order.names:
        message = (
            f"{s.alias} gives each part different examples, because the batch of {s.show('x')} was put together as "
            f"({' '.join(order.names)}); to cut another of those axes, take it out of the batch with rearrange first"
        )
        s.warn("E_CONSTRAINT", message)
    return ""

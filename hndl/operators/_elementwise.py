"""What operators that combine `a` and `b` value by value share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..operator import Advice, NodeView
from ..shapes import same


def _known(s: NodeView, port: str) -> tuple[Any, ...] | None:
    shape = s.shape(port)
    return shape if shape and all(size is not None for size in shape) else None


def same_shape_advice(stretching: str) -> Callable[[NodeView], Iterator[Advice]]:
    """Advice for an operator that needs equal shapes. `stretching` is the call that broadcasts instead."""

    def advice(s: NodeView) -> Iterator[Advice]:
        a, b = _known(s, "a"), _known(s, "b")
        if not s.failed or not a or not b:
            return
        if len(a) != len(b):
            if lifted := _lifted(a, b):
                short = s.show("a" if len(a) < len(b) else "b")
                yield Advice(f"give {short} the missing axes with {lifted}, then use {stretching}")
            return
        differing = [axis for axis in range(len(a)) if not same(a[axis], b[axis])]
        if differing and 0 not in differing and all(same(a[axis], 1) or same(b[axis], 1) for axis in differing):
            yield Advice(f"{s.alias} does not broadcast; {stretching} stretches axes of size 1")
        elif len(a) < 4 and differing == [len(a) - 1]:
            yield Advice("project the first tensor to the other's width with linear()", insert="linear()", port="a")
        elif len(a) == 4 and differing == [1]:
            call = "conv(kernel_size=1)"
            yield Advice(f"project the first tensor to the other's channels with {call}", insert=call, port="a")

    return advice


def _lifted(a: tuple[Any, ...], b: tuple[Any, ...]) -> str:
    """The `reshape` that lines features up with the channels of an image or the features of a sequence."""
    short, long = sorted((a, b), key=len)
    if len(short) != 2 or not isinstance(short[1], int):
        return ""
    for axis in (2, 1) if len(long) == 3 else (1, len(long) - 1):
        if same(short[1], long[axis]):
            return f"reshape({', '.join(str(short[1] if n == axis else 1) for n in range(1, len(long)))})"
    return ""

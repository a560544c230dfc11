"""What operators that combine `a` and `b` value by value share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..operator import Advice, NodeView
from ..shapes import axis_noun, same, simplest
from ._relations import resize_advice, same_rank

_CONVOLUTIONS = {3: "conv1d", 4: "conv", 5: "conv3d"}


def broadcast(s: NodeView) -> None:
    """Each axis of `out` is that of `a` or `b`, and the other has the same size or 1."""
    ranks = s.rank("a"), s.rank("b")
    if None not in ranks and ranks[0] != ranks[1]:
        message = f"{s.alias} needs two tensors with the same number of axes, but gets {s.show('a')} and {s.show('b')}"
        s.error("E_CONSTRAINT", message)
    for axis in range(same_rank(s, "a", "b", "out") or 1):
        sizes = {port: s.axis(port, axis) for port in ("a", "b")}
        full = {port: size for port, size in sizes.items() if size is not None and not same(size, 1)}
        if len(full) == 2:
            message = (
                f"{s.alias} cannot line up {s.show('a')} and {s.show('b')}: the {axis_noun(s.rank('a'), axis)} is "
                f"{full['a']} in one and {full['b']} in the other"
            )
            because = [("a", axis), ("b", axis)]
            s.require(full["a"], "==", full["b"], message, because=because, help="only an axis of size 1 stretches")
        if full:
            best = simplest(full.values())
            s.same(next(port for port in full if full[port] is best), axis, "out", axis)
        else:
            for port, other in (("a", "b"), ("b", "a")):
                if same(sizes[other], 1) or same(s.axis("out", axis), 1):
                    s.same(port, axis, "out", axis)


def broadcast_advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and (lifted := _lifted(s)):
        port, call = lifted
        yield Advice(f"give {s.show(port)} its missing axes with {call}", insert=call, port=port, likely=True)
    elif s.failed and s.rank("a") != s.rank("b"):
        yield Advice("add the missing axes, of size 1, with reshape")


def same_shape_advice(stretching: str) -> Callable[[NodeView], Iterator[Advice]]:
    """Advice for an operator that needs equal shapes. `stretching` is the call that broadcasts instead."""

    def advice(s: NodeView) -> Iterator[Advice]:
        a, b = _known(s, "a"), _known(s, "b")
        if not s.failed or not a or not b:
            return
        yield from resize_advice(s)
        if lifted := _lifted(s):
            yield Advice(f"give {s.show(lifted[0])} its missing axes with {lifted[1]}, then use {stretching}")
        if len(a) != len(b):
            return
        differing = [axis for axis in range(len(a)) if not same(a[axis], b[axis])]
        if differing and all(same(a[axis], 1) or same(b[axis], 1) for axis in differing):
            yield Advice(f"{s.alias} does not broadcast; {stretching} stretches axes of size 1")
        elif len(a) < 4 and differing == [len(a) - 1]:
            yield Advice("if both widths are meant, project one tensor to the other's with linear")
        elif len(a) == 4 and differing == [1]:
            yield Advice("if both channel counts are meant, project one tensor with a conv of kernel_size=1")
        elif len(a) in (3, 4, 5):
            yield from _shortcut(s, {"a": a, "b": b})

    return advice


def _shortcut(s: NodeView, shapes: dict[str, tuple[Any, ...]]) -> Iterator[Advice]:
    """One branch has a stride that the other lacks, as in a ResNet block that halves its input."""
    for port, other in (("a", "b"), ("b", "a")):
        large, small = shapes[port], shapes[other]
        for stride in (2, 3, 4) if isinstance(small[1], int) else ():
            pairs = list(zip(large[2:], small[2:]))
            if all(same((n - 1) // stride + 1, m) and not same(n, m) for n, m in pairs):
                call = f"{_CONVOLUTIONS[len(large)]}({small[1]}, 1, stride={stride})"
                text = f"give the shortcut the same stride: send {s.variable(port) or s.show(port)} through {call}"
                yield Advice(text, insert=call, port=port, likely=True)
                return


def _known(s: NodeView, port: str) -> tuple[Any, ...]:
    shape = s.shape(port) or ()
    return shape if all(size is not None for size in shape) else ()


def _lifted(s: NodeView) -> tuple[str, str] | None:
    """The port that is only `[B, F]`, and the `reshape` that lines it up with an axis of the other."""
    port, other = sorted(("a", "b"), key=lambda name: len(_known(s, name)))
    short, long = _known(s, port), _known(s, other)
    if len(short) != 2 or len(long) < 3:
        return None
    # Features first: the last axis of a sequence, the channels of an image.
    for axis in (2, 1) if len(long) == 3 else (1, len(long) - 1):
        if same(short[1], long[axis]) or same(short[1], 1):
            size = short[1] if isinstance(short[1], int) else -1
            return port, f"reshape({', '.join(str(size if n == axis else 1) for n in range(1, len(long)))})"
    return None

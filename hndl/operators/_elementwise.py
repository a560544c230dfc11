"""What operators that combine `a` and `b` value by value share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..operator import Advice, NodeView
from ..shapes import axis_noun, decide, same, simplest
from ._relations import resize_advice, same_rank

_CONVOLUTIONS = {3: "conv1d", 4: "conv", 5: "conv3d"}
_SIGNS = {"plus": "+", "minus": "-", "times": "*", "div": "/", "pow": "**", "broadcast_matmul": "@"}


def called(s: NodeView) -> str:
    """What a message calls the node. Nearly everyone writes the sign, and not the operator's name."""
    return _SIGNS.get(s.alias, s.alias)


def broadcast(s: NodeView, skipped: int = 0) -> None:
    """Each axis of `out` but the last `skipped` is that of `a` or `b`, and the other has the same size or 1."""
    ranks = s.rank("a"), s.rank("b")
    if None not in ranks and ranks[0] != ranks[1]:
        message = (
            f"{called(s)} needs two tensors with the same number of axes, but gets {s.show('a')} and {s.show('b')}"
        )
        s.error("E_CONSTRAINT", message)
    for axis in range((same_rank(s, "a", "b", "out") or 1 + skipped) - skipped):
        sizes = {port: s.axis(port, axis) for port in ("a", "b")}
        full = {port: size for port, size in sizes.items() if size is not None and not same(size, 1)}
        if len(full) == 2:
            _require_equal(s, axis, skipped)
        if full:
            best = simplest(full.values())
            s.same(next(port for port in full if full[port] is best), axis, "out", axis)
        else:
            for port, other in (("a", "b"), ("b", "a")):
                if same(sizes[other], 1) or same(s.axis("out", axis), 1):
                    s.same(port, axis, "out", axis)


def _require_equal(s: NodeView, axis: int, skipped: int) -> None:
    """The message names every axis that cannot be lined up, not only this one."""
    if same(s.axis("a", axis), s.axis("b", axis)):
        return
    last = (s.rank("a") or 1 + skipped) - skipped
    axes = sorted({axis, *(at for at in _clashing(s, stretching=True) if at < last)})
    differences = [
        f"the {axis_noun(s.rank('a'), at)} is {s.axis('a', at)} in one and {s.axis('b', at)} in the other"
        for at in axes
    ]
    message = f"{called(s)} cannot line up {s.show('a')} and {s.show('b')}: {'; '.join(differences)}"
    because = [(port, at) for at in axes for port in ("a", "b")]
    remedy = "only an axis of size 1 stretches"
    s.require(s.axis("a", axis), "==", s.axis("b", axis), message, because=because, help=remedy)


def _clashing(s: NodeView, stretching: bool) -> list[int]:
    """The axes on which `a` and `b` cannot be equal. With `stretching`, a size of 1 fits any other."""
    found = []
    for axis, sizes in enumerate(zip(s.shape("a") or (), s.shape("b") or ())):
        if any(size is None or (stretching and same(size, 1)) for size in sizes):
            continue
        if decide(sizes[0], "==", sizes[1]) is False:
            found.append(axis)
    return found


def _adapters(s: NodeView, axes: list[int]) -> Iterator[Advice]:
    """In words, the layer that would mend each kind of axis that clashes."""
    rank = s.rank("a") or 0
    features = 1 if rank > 3 else rank - 1
    if features not in axes:
        return
    sizes_too = bool(set(axes) - {0, features})
    if rank > 3:
        layer = _CONVOLUTIONS[rank]
        yield Advice(f"if both channel counts are meant, project one tensor with a {layer} of kernel_size=1")
    elif sizes_too:  # three axes do not tell which is the length
        yield Advice("project one tensor's features with linear, or its channels with a conv1d of kernel_size=1")
    else:
        yield Advice("if both widths are meant, project one tensor to the other's with linear")
    if sizes_too:
        layer = "resize" if rank == 4 else "pad"
        yield Advice(f"for the other sizes, give padding to the layers that shrink them, or add {layer}(...)")


def broadcast_advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and (lifted := _lifted(s)):
        port, call = lifted
        yield Advice(f"give {s.show(port)} its missing axes with {call}", insert=call, port=port, likely=True)
    elif s.failed and s.rank("a") != s.rank("b"):
        yield Advice("add the missing axes, of size 1, with reshape")
    elif s.failed and (axes := _clashing(s, stretching=True)):
        yield from resize_advice(s)
        yield from _adapters(s, axes)
        if axes != [0] and not any(_adapters(s, axes)):
            yield Advice("make the sizes equal, or reduce one to 1 with mean(dim, keepdim=True)")


def same_shape_advice(stretching: str) -> Callable[[NodeView], Iterator[Advice]]:
    """Advice for an operator that needs equal shapes. `stretching` is the call that broadcasts instead."""

    def advice(s: NodeView) -> Iterator[Advice]:
        a = _known(s, "a")
        b = _known(s, "b")
        if not s.failed or not a or not b:
            return
        yield from resize_advice(s)
        if lifted := _lifted(s):
            yield Advice(f"give {s.show(lifted[0])} its missing axes with {lifted[1]}, then use {stretching}")
        elif len(a) != len(b):
            yield Advice("give both the same axes first, with reshape, flatten() or a pooling layer")
        if len(a) != len(b):
            return
        differing = [axis for axis in range(len(a)) if not same(a[axis], b[axis])]
        if differing and all(same(a[axis], 1) or same(b[axis], 1) for axis in differing):
            yield Advice(f"{s.alias} does not broadcast; {stretching} stretches axes of size 1")
        elif len(a) > 2 and differing != [len(a) - 1] and (shortcut := list(_shortcut(s, {"a": a, "b": b}))):
            yield from shortcut
        else:
            yield from _adapters(s, _clashing(s, stretching=False))

    return advice


def shortcut_advice(s: NodeView) -> list[Advice]:
    a = _known(s, "a")
    b = _known(s, "b")
    return list(_shortcut(s, {"a": a, "b": b})) if len(a) == len(b) in _CONVOLUTIONS else []


def _shortcut(s: NodeView, shapes: dict[str, tuple[Any, ...]]) -> Iterator[Advice]:
    """One branch has a stride that the other lacks, as in a ResNet block that halves its input."""
    for port, other in (("a", "b"), ("b", "a")):
        large = shapes[port]
        small = shapes[other]
        if not isinstance(small[1], int):
            continue
        pairs = list(zip(large[2:], small[2:]))
        for stride in (2, 3, 4):
            if all(same((before - 1) // stride + 1, after) and not same(before, after) for before, after in pairs):
                call = f"{_CONVOLUTIONS[len(large)]}({small[1]}, 1, stride={stride})"
                text = f"shrink the shortcut to match: send {s.variable(port) or s.show(port)} through {call}"
                yield Advice(text, insert=call, port=port, likely=True)
                return


def _known(s: NodeView, port: str) -> tuple[Any, ...]:
    """A port's shape, or nothing unless all of it is known."""
    shape = s.shape(port) or ()
    return shape if all(size is not None for size in shape) else ()


def _lifted(s: NodeView) -> tuple[str, str] | None:
    """The port that is only `[B]` or `[B, F]`, and the `reshape` that lines it up with an axis of the other."""
    port, other = sorted(("a", "b"), key=lambda name: len(_known(s, name)))
    short = _known(s, port)
    long = _known(s, other)
    if len(short) == 1 and len(long) > 1:
        return port, f"reshape({', '.join(['1'] * (len(long) - 1))})"
    if len(short) != 2 or len(long) < 3:
        return None
    # Features first: the last axis of a sequence, the channels of an image.
    for axis in (2, 1) if len(long) == 3 else (1, len(long) - 1):
        if same(short[1], long[axis]) or same(short[1], 1):
            size = short[1] if isinstance(short[1], int) else -1
            sizes = [size if position == axis else 1 for position in range(1, len(long))]
            return port, f"reshape({', '.join(map(str, sizes))})"
    return None

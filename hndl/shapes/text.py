"""Sizes and shapes as people read and write them."""

from __future__ import annotations

import ast
import functools
import keyword
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .dim import Dim, Size, Undecidable

PublicSize: TypeAlias = "int | str | None"
Shape: TypeAlias = "tuple[int | str | None, ...]"

MIN_RANK = 1
MAX_RANK = 8

_LETTERS = {1: "B", 2: "BF", 3: "BTD", 4: "BCHW", 5: "BCDHW"}
_NOUNS = {
    2: ("batch size", "width"),
    4: ("batch size", "channel count", "height", "width"),
    5: ("batch size", "channel count", "depth", "height", "width"),
}
_OPERATIONS: dict[type, Callable[[Any, Any], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def public(size: Size | None) -> PublicSize:
    """A size as plans show it: an int, or the text of a free size."""
    return str(size) if isinstance(size, Dim) else size


def format_shape(shape: Sequence[object] | None) -> str:
    """`[B, 3, ?]`, or `?` when not even the rank is known."""
    if shape is None:
        return "?"
    sizes = ["?" if size is None else str(size) for size in shape]
    return f"[{', '.join(sizes)}]"


def shown_shape(shape: Shape | None) -> str:
    """A shape for a table or a hint. Where even the batch is unknown, as after a mistake, two axes are only a guess."""
    if shape and len(shape) == 2 and shape[0] is None:
        return "?" if shape[1] is None else f"[…, {shape[1]}]"
    return format_shape(shape)


def axis_letter(rank: int | None, axis: int) -> str:
    return _LETTERS[rank][axis] if rank in _LETTERS else str(axis)


def axis_noun(rank: int | None, axis: int) -> str:
    """What messages call an axis. Rank 3 has no one convention, so its axes go by number."""
    if rank in _NOUNS:
        return _NOUNS[rank][axis]
    return "batch size" if axis == 0 else f"size of axis {axis}"


@functools.lru_cache(maxsize=1024)
def parse_size(text: str) -> Size:
    """Read `B`, `2*B` or `(H+1)//2`. Anything else is a `ValueError`; nothing is executed."""

    def read(node: ast.expr) -> Size:
        if isinstance(node, ast.Name) and not keyword.iskeyword(node.id):
            return Dim.named(node.id)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -read(node.operand)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
            return _OPERATIONS[type(node.op)](read(node.left), read(node.right))
        raise ValueError(text)

    if len(text) > 4000 or not all(c in " +-*/()" or f"_{c}".isidentifier() for c in text):
        raise ValueError(text)
    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, ZeroDivisionError, Undecidable):
        raise ValueError(text) from None

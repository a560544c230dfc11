"""Nest a flat row of operands and signs, such as `-a + b * c`, as Python would."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from . import syntax_tree as s
from .mistakes.syntax import Slip

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER = range(8)
_LEVELS = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("<", ">", "<=", ">=", "==", "!=", "in", "not in", "is", "is not"), _COMPARISON),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), _PRODUCT),
    "**": _POWER,
}


class Sign(NamedTuple):
    """A symbol, or a word such as `and`, and its offset."""

    text: str
    start: int


@dataclass(slots=True)
class Prefixed:
    """An operand with `+`, `-` or `not` in front. How much of the row that applies to is not yet known."""

    sign: Sign
    operand: s.Node | Prefixed


def nested(row: Iterable[Sign | Prefixed | s.Node]) -> s.Node:
    return _expression(deque(_flat(row)), _OR)


def _flat(row: Iterable[Sign | Prefixed | s.Node]) -> list[Sign | s.Node]:
    """The row with its prefixes set free, and with `not in` and `is not` as one sign each."""
    flat: list[Sign | s.Node] = []

    def add(sign: Sign) -> None:
        last = flat[-1] if flat else None
        if isinstance(last, Sign) and (last.text, sign.text) in (("not", "in"), ("is", "not")):
            flat[-1] = Sign(f"{last.text} {sign.text}", last.start)
        else:
            flat.append(sign)

    for part in row:
        while isinstance(part, Prefixed):
            add(part.sign)
            part = part.operand
        if isinstance(part, Sign):
            add(part)
        else:
            flat.append(part)
    return flat


def _expression(row: deque[Sign | s.Node], level: int) -> s.Node:
    """Take from the front of the row all that binds at least as tightly as `level`."""
    left = _operand(row, level)
    chain = None
    while row:
        sign = row[0]
        assert isinstance(sign, Sign)
        own = _LEVELS[sign.text]
        if own < level:
            break
        row.popleft()
        right = _expression(row, _SIGN if own == _POWER else own + 1)  # 2 ** -1 has a sign, and ** groups to the right
        if own < _NOT:
            left = s.Logical(left.start, right.end, left, sign.text, right)
        elif own != _COMPARISON:
            left = s.Binary(left.start, right.end, left, sign.text, right)
        elif left is chain:
            left = chain = s.Comparison(left.start, right.end, [*chain.operands, right], [*chain.operators, sign.text])
        else:
            left = chain = s.Comparison(left.start, right.end, [left, right], [sign.text])
    return left


def _operand(row: deque[Sign | s.Node], level: int) -> s.Node:
    first = row.popleft()
    if not isinstance(first, Sign):
        return first
    if first.text != "not":
        operand = _expression(row, _SIGN)
        return s.Unary(first.start, operand.end, first.text, operand)
    if level > _NOT:
        raise Slip("not cannot stand here", first.start, first.start + 3, "put it in brackets, as in (not bias)")
    operand = _expression(row, _NOT)
    return s.Not(first.start, operand.end, operand)

"""The text of values: numbers, strings, sizes and indices."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from .program import Variable
from .steps import Axis, Formula, KeptName, Pattern, Several, Slice, Wire

WIDTH = 116
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "@": 2, "**": 4}
NEGATION = 3
ATOM = 5


class Text(NamedTuple):
    text: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def infix(sign: str, left: Text, right: Text) -> Text:
    level = PRECEDENCE[sign]
    left_level = ATOM if sign == "**" else level
    return Text(f"{left.at_least(left_level)} {sign} {right.at_least(min(level + 1, NEGATION))}", level)


def value_text(value: Any, name_of: Callable[[Wire], str], *, is_exact: bool = False) -> Text:
    """Unless `is_exact`, a float has only the digits that float32 can tell apart."""

    def inner(item: Any) -> Text:
        return value_text(item, name_of, is_exact=is_exact)

    if isinstance(value, Axis):
        return Text(f"{name_of(value.wire)}.shape[{value.index}]")
    if isinstance(value, Formula):
        return infix(value.sign, inner(value.left), inner(value.right))
    if isinstance(value, Variable):
        return Text(value.name)
    if isinstance(value, KeptName):
        return Text(value.text)
    if isinstance(value, Slice):
        bounds = ["" if bound is None else inner(bound).text for bound in (value.start, value.stop, value.step)]
        return Text(":".join(bounds if bounds[2] else bounds[:2]))
    if isinstance(value, Several | tuple):
        items = [inner(item).text for item in (value.items if isinstance(value, Several) else value)]
        return Text(f"({', '.join(items)}{',' * (len(items) == 1)})")
    if isinstance(value, str):
        return Text('"' + value.replace('"', '\\"') + '"')
    if value is ...:
        return Text("...")
    text = _shortest(value) if isinstance(value, float) and not is_exact else repr(value)
    return Text(text, NEGATION if text.startswith("-") else ATOM)


def _shortest(number: float) -> str:
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, 18))
    return repr(next(each for each in candidates if struct.pack("f", each) == struct.pack("f", number)))


def pattern_text(pattern: Pattern) -> str:
    def side(groups: tuple[tuple[int, ...], ...]) -> str:
        axes = [" ".join(pattern.names[name] for name in group) or "1" for group in groups]
        return " ".join(f"({axis})" if " " in axis else axis for axis in axes)

    return f'"{side(pattern.left)} -> {side(pattern.right)}"'


def wrapped(line: str) -> str:
    """A line that is too long, broken after commas, and if possible those of its outermost brackets."""
    if len(line) <= WIDTH:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 8)
    depth = 0
    breaks: dict[int, list[int]] = {}
    for token in re.finditer(r'"(?:\\.|[^"])*"|[][(){}]|, ', line):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0] == ", " and depth:
            breaks.setdefault(depth, []).append(token.end())
    lines = [""]
    ends = [len(line)]
    for depth in sorted(breaks):  # inner brackets too, while a piece is still too long
        if max(end - start for start, end in zip([0, *ends], ends)) + len(indent) > WIDTH:
            ends = sorted([*ends, *breaks[depth]])
    for start, end in zip([0, *ends], ends):
        if lines[-1].strip() and len(lines[-1]) + end - start > WIDTH:
            lines.append(indent)
        lines[-1] += line[start:end]
    return "\n".join(each.rstrip() for each in lines)

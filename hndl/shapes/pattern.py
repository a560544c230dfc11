"""The shape pattern language of operator declarations: `x[B, ..., D], mask?[B, T]:any -> out[B, ..., 2*D]`."""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass
from typing import NamedTuple

from ..values import DTYPES
from .text import MAX_RANK

# A name, a * or a ?, axes in brackets, a dtype after a colon, and then a comma or the end.
_PORT = re.compile(r"\s*([^\W\d]\w*)\s*([*?]?)\s*(?:\[([^\[\]]*)\])?\s*(?::\s*(\w+))?\s*(,|$)")
_AXIS = re.compile(r"(?:([1-9][0-9]*)\s*\*\s*)?([^\W\d]\w*)|([1-9][0-9]*)")


class Axis(NamedTuple):
    """`factor * symbol`, or the literal `factor` when there is no symbol."""

    symbol: str | None
    factor: int = 1

    def __str__(self) -> str:
        if self.symbol is None:
            return str(self.factor)
        return self.symbol if self.factor == 1 else f"{self.factor}*{self.symbol}"


@dataclass(frozen=True)
class PortPattern:
    """One port. `head` is empty for a bare port; `tail` is `None` unless the pattern has `...`."""

    name: str
    head: tuple[Axis, ...] = ()
    tail: tuple[Axis, ...] | None = None
    dtype: str = "compute"
    variadic: bool = False
    optional: bool = False

    @property
    def fixed_axes(self) -> int:
        return len(self.head) + len(self.tail or ())

    @property
    def layout(self) -> str:
        middle = () if self.tail is None else ("...", *self.tail)
        return f"[{', '.join(map(str, (*self.head, *middle)))}]" if self.head else ""


@dataclass(frozen=True)
class Pattern:
    text: str
    inputs: tuple[PortPattern, ...]
    outputs: tuple[PortPattern, ...]

    @property
    def symbols(self) -> set[str]:
        ports = (*self.inputs, *self.outputs)
        return {axis.symbol for port in ports for axis in (*port.head, *(port.tail or ())) if axis.symbol}


def parse_pattern(text: str) -> Pattern:
    """Read a pattern, or raise a `ValueError` that says what to change."""
    sides = text.split("->")
    if len(sides) != 2:
        raise ValueError('write inputs, one "->", then outputs, as in "x[B, D] -> out[B, D]"')
    inputs, outputs = map(_ports, sides)
    names = [port.name for port in (*inputs, *outputs)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the port name {repeated[0]} is used twice; give each port its own")
    for side, ports in (("input", inputs), ("output", outputs)):
        if len(ports) > 1 and any(port.variadic for port in ports):
            raise ValueError(f"a variadic {side} must be the only {side} port")
        if ports[0].optional:
            raise ValueError(f"the first {side} port cannot be optional; remove the ? after {ports[0].name}")
    return Pattern(text.strip(), inputs, outputs)


def _ports(text: str) -> tuple[PortPattern, ...]:
    ports = []
    position = 0
    more = ","
    while more:
        match = _PORT.match(text, position)
        if not match or keyword.iskeyword(match[1]):
            rest = text[position:].strip()
            raise ValueError(f"expected a port such as x, x[B, D] or ids[B, T]:int64, but found {rest!r}")
        name, mark, axes, dtype, more = match.groups()
        if dtype not in (None, "any", "compute", *DTYPES):
            raise ValueError(f"{dtype} is not a dtype; use any, compute or one of {', '.join(DTYPES)}")
        head, tail = ((), None) if axes is None else _axes(name, axes)
        ports.append(PortPattern(name, head, tail, dtype or "compute", variadic=mark == "*", optional=mark == "?"))
        position = match.end()
    return tuple(ports)


def _axes(port: str, text: str) -> tuple[tuple[Axis, ...], tuple[Axis, ...] | None]:
    words = [word.strip() for word in text.split(",")]
    if words[0] != "B":
        raise ValueError(f"the axes of {port} must start with B, the batch axis")
    if words.count("...") > 1:
        raise ValueError(f"{port} has more than one ...; keep one")
    axes: list[Axis] = []
    for word in (word for word in words if word != "..."):
        match = _AXIS.fullmatch(word)
        if not match:
            raise ValueError(f"{word!r} in {port} is not a symbol, a multiple such as 2*C or a number; use relation=")
        if axes and match[2] == "B":
            raise ValueError(f"B can only be the first axis of {port}")
        axes.append(Axis(match[2], int(match[1] or match[3] or 1)))
    if len(axes) > MAX_RANK:
        raise ValueError(f"{port} can have at most {MAX_RANK} axes")
    if "..." not in words:
        return tuple(axes), None
    split = words.index("...")
    return tuple(axes[:split]), tuple(axes[split:])

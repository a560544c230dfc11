"""The widget's controls: what the page shows for each, and how the text typed into one becomes a value."""

from __future__ import annotations

import ast
import math
from typing import NamedTuple

from ....errors import HNDLError
from ....language.arithmetic import host_constant
from ....text import shorten
from ....values import brief, literal
from ..common.panel import Json

_LONGEST_TEXT = 1000


class Control(NamedTuple):
    """`kind` is `constant`, `axis` (of an input), `size` (of a free axis) or `number` (written in place)."""

    kind: str
    key: str


class RefusedText(NamedTuple):
    """Text that is not a value for its control. It stays in the box until it is corrected."""

    text: str
    error: HNDLError


def control_view(control: Control, value: object, start: object, refused: RefusedText | None) -> Json:
    """One control, as `widget.js` draws it."""
    return {
        "kind": control.kind,
        "key": control.key,
        "label": f"costs at {control.key}" if control.kind == "size" else control.key,
        "value": refused.text if refused else literal(value),
        "refused": refused is not None,
        "start": literal(start),
        "slider": _slider(start),
        "position": value if type(value) in (int, float) else 0,
        "switch": type(start) is bool,
    }


def _slider(start: object) -> dict[str, float] | None:
    """The range of a slider that starts at this value, or `None` if only a text box suits it."""
    if type(start) is int and start >= 0:
        step = _integer_step(start)
        return {"min": min(step, start), "max": max(12, 4 * start), "step": step}
    if type(start) is float and (start == 0 or start >= 0.01):
        is_fraction = start < 1
        return {"min": 0, "max": 1 if is_fraction else 4 * start, "step": 0.01}
    return None


def _integer_step(start: int) -> int:
    """A power of two that divides the value, up to a quarter of it, so that a width stays a multiple of its heads."""
    if start < 16:
        return 1
    return math.gcd(start, 2 ** (start.bit_length() - 3))


def parse_value(name: str, text: str) -> object:
    """The Python literal that was typed into the control `name`. Nothing is executed."""
    try:
        if len(text) <= _LONGEST_TEXT:
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    remedy = 'write a number, True or False, a "string" or a tuple'
    raise HNDLError("E_SYNTAX", f"{shorten(text) or 'nothing'} is not a value for {name}", help=remedy)


def as_size(name: str, value: object) -> int:
    size = host_constant(name, value)
    if type(size) is not int or size < 1:
        raise HNDLError("E_ARGUMENT", f"{brief(size)} is not a size, for {name}", help="use a positive integer")
    return size

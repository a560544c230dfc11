"""`Arg`: the type, bounds and help of one argument."""

from __future__ import annotations

import enum
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..spelling import closest
from ..text import listing
from ..values import FrozenDict, brief, literal


class _Unset(enum.Enum):
    REQUIRED = "required"


REQUIRED = _Unset.REQUIRED

TYPES: dict[Any, str] = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "a string",
    "pair": "an integer or a pair of integers",
    "triple": "an integer or three integers",
    "ints": "a tuple of integers",
    "floats": "a tuple of numbers",
    "strs": "a tuple of strings",
    dict: 'a mapping from names to plain values, such as {"name": 1}',
}
"""The types that an argument may have, with their descriptions."""
_REPEATED = {"pair": 2, "triple": 3}
"""The types in which one number stands for several equal ones."""
_FREE_SIZE = re.compile(r"(?=.*like)(?:like\[\d\]|[-+*/%() \d]){1,200}")
_DEEPEST = 8
"""How deeply the values of a `dict` argument may nest."""
_ELEMENTS = {"pair": int, "triple": int, "ints": int, "floats": float, "strs": str}


class BadValue(Exception):
    """A value that an argument cannot take. `better` is the source text that was probably meant."""

    def __init__(self, expected: str, better: str = "") -> None:
        self.expected = expected
        self.better = better


@dataclass(frozen=True)
class Arg:
    """One argument of an operator.

    >>> Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance.").describe()
    'a number above 0'

    `type` is `int`, `float`, `bool`, `str`, `"pair"`, `"triple"`, `"ints"`, `"floats"`, `"strs"` or `dict`. Without
    a default the argument is required, unless it is `inferable`. `dim` ties it to a symbol of the shape pattern.
    `choices` lists the only values allowed, and `words` the strings allowed beside a number, such as `"same"`.
    `known_as` holds the names that other libraries use, for error messages. `redefines` holds glob patterns for the
    parameters and buffers whose stored values no longer apply when this argument changes. In a `dict`, `main_key` is
    the entry that an integer alone stands for. With `free`, a number may be a free size, which arrives as a text such
    as `like[2] // 2`, over the axes of the input `like`.
    """

    type: Any
    default: Any = REQUIRED
    _: KW_ONLY
    help: str = ""
    min: float | None = None
    max: float | None = None
    exclusive_min: bool = False
    exclusive_max: bool = False
    choices: Sequence[Any] = ()
    words: Sequence[str] = ()
    positional: bool = True
    inferable: bool = False
    dim: str | None = None
    known_as: Sequence[str] = ()
    redefines: Sequence[str] = ()
    main_key: str = ""
    free: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED and not self.inferable

    def describe(self) -> str:
        """The allowed values, in words."""
        if self.choices:
            return listing([literal(choice) for choice in self.choices], "or", most=20)
        limits = []
        if self.min is not None:
            limits.append(f"above {self.min}" if self.exclusive_min else f"at least {self.min}")
        if self.max is not None:
            limits.append(f"below {self.max}" if self.exclusive_max else f"at most {self.max}")
        if self.main_key:
            return f"an integer, or a mapping such as {literal({self.main_key: 8})}"
        text = TYPES[self.type]
        if limits:
            if self.type in _ELEMENTS:
                text += ", each"
            elif limits[0].startswith("at"):
                text += " of"
            text += " " + " and ".join(limits)
        return text + "".join(f", or {literal(word)}" for word in self.words)

    def convert(self, value: Any) -> Any:
        """The canonical form of `value`: pairs and sequences become tuples, and numbers take the declared type."""
        if isinstance(value, str) and value in self.words:
            return value
        if self.type is dict:
            return self._mapping(value)
        if self.type not in _ELEMENTS:
            return self._scalar(self.type, value)
        element = _ELEMENTS[self.type]
        length = _REPEATED.get(self.type)
        if not isinstance(value, tuple | list):
            return (self._scalar(element, value),) * (length or 1)
        if length not in (None, len(value)):
            raise BadValue(self.describe())
        try:
            return tuple(self._scalar(element, item) for item in value)
        except BadValue:
            raise BadValue(self.describe()) from None

    def show(self, value: Any) -> str:
        """A canonical value as an author would write it."""
        if self.free:
            return literal(value).replace('"', "")
        if self.type in _REPEATED and isinstance(value, tuple) and len(set(value)) == 1:
            return literal(value[0])
        if self.main_key and isinstance(value, Mapping) and list(value) == [self.main_key]:
            return literal(value[self.main_key])
        return literal(value)

    def _mapping(self, value: Any) -> FrozenDict[str, Any]:
        if self.main_key and isinstance(value, numbers.Integral) and not isinstance(value, bool):
            value = {self.main_key: value}
        if not isinstance(value, Mapping):
            raise BadValue(self.describe())
        return self._plain(value, _DEEPEST)

    def _plain(self, value: Any, depth: int) -> Any:
        """A value that JSON can hold, frozen. Keys are sorted, so that their order changes nothing."""
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
            return int(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if depth and type(value) in (tuple, list):
            return tuple(self._plain(item, depth - 1) for item in value)
        if depth and isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return FrozenDict({key: self._plain(value[key], depth - 1) for key in sorted(value)})
        raise BadValue(self.describe())

    def _scalar(self, kind: Any, value: Any) -> Any:
        if self.free and isinstance(value, str) and _FREE_SIZE.fullmatch(value):
            return value
        if type(value) is not kind:
            family: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
            if isinstance(value, bool) or not isinstance(value, family) or (kind is float and abs(value) > 1e308):
                raise BadValue(self.describe(), self._meant(kind, value))
            value = kind(value)
        if self.choices and value not in self.choices:
            raise BadValue(self.describe(), self._meant(kind, value))
        if kind in (int, float) and not self._within(value):
            raise BadValue(self.describe())
        return value

    def _within(self, value: float) -> bool:
        if isinstance(value, float) and not math.isfinite(value):
            return False
        if self.max is not None and (value > self.max or (self.exclusive_max and value == self.max)):
            return False
        return self.min is None or value > self.min or (value == self.min and not self.exclusive_min)

    def _meant(self, kind: type, value: object) -> str:
        """The source text that a wrong value probably stands for, such as `3` for `"3"`, or else nothing."""
        if isinstance(value, str):
            if word := closest(value, map(str, (*self.choices, *self.words))):
                return literal(word)
            if kind is bool and value.lower() in ("true", "false"):
                return value.title()
            if kind in (int, float) and value.isascii() and value.isdigit():
                return value
        if kind is int and isinstance(value, float) and value.is_integer():
            return brief(int(value))
        if kind is bool and type(value) is int and value in (0, 1):
            return str(bool(value))
        return ""

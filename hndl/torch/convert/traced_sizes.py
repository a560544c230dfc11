"""Integers that remember which tensor's shape they were read from.

A `forward` that writes `x.view(B, H // 7, 7, -1)` passes plain numbers to PyTorch. With these in their place, the
config can say `h.shape[1] // 7`, and so follow a change of the input's size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .steps import SIGNS, Formula

_DEEPEST = 5
"""A longer calculation becomes a plain number. A loop that adds sizes up would otherwise write pages."""


@dataclass(eq=False, slots=True)
class Read:
    """One reading of one axis. It holds no tensor, since a library may keep the number in a cache."""

    run: object
    position: int
    """Of the tensor's value, in its run's list."""
    axis: int
    has_escaped: bool = False
    """Whether it went into a float. What comes back from there looks like a constant, so formulas cannot be trusted."""


class TracedSize(int):
    origin: Read | Formula
    depth: int

    @classmethod
    def of(cls, number: int, origin: Read | Formula, depth: int = 0) -> TracedSize:
        size = cls(number)
        size.origin = origin
        size.depth = depth
        return size

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (plain(self),)

    def __neg__(self) -> int:
        return 0 - self


def plain(number: int) -> int:
    return int.__add__(number, 0)


def reads_in(origin: object) -> list[Read]:
    if isinstance(origin, Formula):
        return reads_in(origin.left) + reads_in(origin.right)
    return [origin] if isinstance(origin, Read) else []


def _escape(size: TracedSize) -> None:
    for read in reads_in(size.origin):
        read.has_escaped = True


def _arithmetic(sign: str, is_reflected: bool) -> Callable[[TracedSize, Any], Any]:
    def method(self: TracedSize, other: Any) -> Any:
        if isinstance(other, float):
            _escape(self)
        if type(other) not in (int, TracedSize):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        number = SIGNS[sign](left, right)
        depth = 1 + max(self.depth, getattr(other, "depth", 0))
        if depth > _DEEPEST:
            _escape(self)
            return number
        origin = Formula(sign, getattr(left, "origin", left), getattr(right, "origin", right))
        return TracedSize.of(number, origin, depth)

    return method


def _escaping(name: str) -> Callable[..., Any]:
    def method(self: TracedSize, *others: Any) -> Any:
        _escape(self)
        return getattr(int, name)(self, *others)

    return method


for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}.items():
    setattr(TracedSize, f"__{_name}__", _arithmetic(_sign, is_reflected=False))
    setattr(TracedSize, f"__r{_name}__", _arithmetic(_sign, is_reflected=True))
for _name in ("truediv", "rtruediv", "pow", "float", "divmod", "rshift"):
    setattr(TracedSize, f"__{_name}__", _escaping(f"__{_name}__"))

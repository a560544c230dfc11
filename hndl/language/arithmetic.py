"""Bounded arithmetic on constants."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Mapping

from ..errors import HNDLError
from ..values import FrozenDict
from .tensors import Value, describe, is_tensor

MAX_INTEGER = 2**63
MAX_ITEMS = 10_000
_DEEPEST = 16

_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def calculate(left: Value, symbol: str, right: Value) -> int | float:
    for value in (left, right):
        if type(value) not in (int, float) and not is_tensor(value):
            raise _not_a_number(value, symbol)
    if symbol == "**" and abs(left) > 1 and right * math.log2(abs(left)) > 1000:
        raise _too_large()
    try:
        result = _OPERATORS[symbol](left, right)
    except ZeroDivisionError:
        raise HNDLError("E_ARGUMENT", "this divides by zero", help="check the constants that it uses") from None
    except OverflowError:
        raise _too_large() from None
    if isinstance(result, complex):
        raise HNDLError("E_ARGUMENT", "this is the root of a negative number", help="check the constants that it uses")
    return bounded(result)


def bounded(number: Value) -> Value:
    fits = abs(number) <= MAX_INTEGER if isinstance(number, int) else math.isfinite(number)
    if not fits:
        raise _too_large()
    return number


def bounded_container(value: Value) -> Value:
    """Refuse a tuple or mapping that holds too much, as `t = (t, t)` in a loop would."""
    budget = MAX_ITEMS + len(value)
    containers = [value]
    for _ in range(_DEEPEST):
        items: list[Value] = []
        for container in containers:
            items += container.values() if isinstance(container, dict) else container
        budget -= len(items)
        containers = [item for item in items if isinstance(item, tuple | dict)]
        if not containers:
            return value
        if budget < sum(map(len, containers)):
            break
    raise HNDLError("E_RESOURCE", "this tuple holds too many others", help="keep tuples small and shallow")


def host_constant(name: str, value: Value, depth: int = 0) -> Value:
    """A Python value as a constant. NumPy's scalars and paths count; nothing that could run code does."""
    if getattr(value, "shape", None) == () and type(value).__module__ == "numpy":
        value = value.item()
    if isinstance(value, bool | None):
        return value
    if isinstance(value, numbers.Real):
        return bounded(int(value) if isinstance(value, numbers.Integral) else float(value))
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return str(value)
    if isinstance(value, tuple | list | range) and depth < 8 and len(value[: MAX_ITEMS + 1]) <= MAX_ITEMS:
        return tuple(host_constant(name, item, depth + 1) for item in value)
    if isinstance(value, Mapping) and depth < 8 and all(isinstance(key, str) for key in value):
        return FrozenDict({key: host_constant(name, item, depth + 1) for key, item in value.items()})
    remedy = "a constant is a number, a string, a bool, or a short tuple or mapping of these"
    raise HNDLError("E_ARGUMENT", f"the constant {name} holds a {type(value).__name__}", help=remedy)


def _too_large() -> HNDLError:
    remedy = "integers go up to 2**63, and numbers must be finite"
    return HNDLError("E_RESOURCE", "this number is too large", help=remedy)


def _not_a_number(value: Value, symbol: str) -> HNDLError:
    remedy = 'in a loop, name="fc" already gives fc0, fc1, ...' if isinstance(value, str) else "write the values out"
    return HNDLError("E_ARGUMENT", f"{symbol} works on numbers, not on {describe(value)}", help=remedy)

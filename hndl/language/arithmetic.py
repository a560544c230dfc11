"""Bounded arithmetic on constants."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Mapping

from ..errors import HNDLError
from ..supplied import Supplied
from ..values import FrozenDict
from .sequences import MAX_ITEMS, joined, too_many_items
from .sizes import FreeSize, calculate_free
from .tensors import Value, describe, is_sequence, refuse_dropped

MAX_INTEGER = 2**63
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


def is_number(value: Value) -> bool:
    return type(value) in (int, float, bool)


def calculate(left: Value, symbol: str, right: Value) -> Value:
    """Arithmetic on anything but tensors."""
    if symbol == "@":
        raise HNDLError("E_ARGUMENT", "@ multiplies two tensors", help="multiply numbers with *")
    if not (is_number(left) and is_number(right)):
        if (result := joined(left, symbol, right)) is not None:
            return bounded_container(result) if is_sequence(result) else result
        for value in (left, right):
            refuse_dropped(value)
            if not is_number(value) and not isinstance(value, FreeSize):
                raise _not_a_number(value, symbol)
        return calculate_free(left, symbol, right)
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
        containers = [item for item in items if isinstance(item, tuple | list | dict)]
        if not containers:
            return value
        if budget < sum(map(len, containers)):
            break
    raise too_many_items()


def host_constant(name: str, value: Value, depth: int = 0) -> Value:
    """A Python value as a constant. NumPy's scalars and paths count; nothing that could run code does."""
    if getattr(value, "shape", None) == () and type(value).__module__ == "numpy":
        value = value.item()
    if isinstance(value, bool | None) or (isinstance(value, Supplied) and not depth):
        return value
    if isinstance(value, numbers.Real):
        return bounded(int(value) if isinstance(value, numbers.Integral) else float(value))
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return str(value)
    if isinstance(value, tuple | list | range) and depth < 8 and len(value[: MAX_ITEMS + 1]) <= MAX_ITEMS:
        return tuple(host_constant(name, item, depth + 1) for item in value)
    if isinstance(value, Mapping) and depth < 8 and all(isinstance(key, str) for key in value):
        return FrozenDict({key: host_constant(name, item, depth + 1) for key, item in value.items()})
    remedy = "a constant is a number, a string, a bool, a short tuple or mapping of these, or one module or function"
    raise HNDLError("E_ARGUMENT", f"the constant {name} holds a {type(value).__name__}", help=remedy)


def _too_large() -> HNDLError:
    remedy = "integers go up to 2**63, and numbers must be finite"
    return HNDLError("E_RESOURCE", "this number is too large", help=remedy)


def _not_a_number(value: Value, symbol: str) -> HNDLError:
    remedy = "write the values out"
    if isinstance(value, str):
        remedy = 'in a loop, name="fc" already gives fc0, fc1, ...'
    elif is_sequence(value):
        remedy = "join two tuples or lists with +, or work on each item, as in [2 * n for n in sizes]"
    return HNDLError("E_ARGUMENT", f"{symbol} works on numbers, not on {describe(value)}", help=remedy)

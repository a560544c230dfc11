"""Python's functions of numbers and sequences, such as `len` and `max`, for deciding while building."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..errors import HNDLError
from ..text import listing
from .arithmetic import bounded, calculate, is_number
from .sequences import truth
from .sizes import FreeSize
from .tensors import Value, describe, holds_tensor, is_sequence


class Function(NamedTuple):
    run: Callable[..., Value]
    takes: Callable[[Value], bool]
    """Whether a value may be passed by position."""
    usage: str
    for_tensors: str = ""
    """What to write instead, for someone who passed a tensor."""


def _is_numeric(value: Value) -> bool:
    return is_number(value) or (is_sequence(value) and all(map(is_number, value)))


def _is_sized(value: Value) -> bool:
    return is_sequence(value) or isinstance(value, str | dict)


def _enumerate(items: Sequence[Value], start: int = 0) -> tuple[Value, ...]:
    if not is_sequence(items):
        raise TypeError
    return tuple(enumerate(items, start))


def _sum(items: Sequence[Value]) -> Value:
    total = 0
    for item in items:
        total = calculate(total, "+", item)
    return total


def _round(number: float, ndigits: int | None = None) -> float:
    if ndigits is not None and abs(ndigits) > 400:  # Python would work out 10 ** ndigits
        raise ValueError
    return round(number, ndigits)


def _of_numbers(run: Callable[..., Value], usage: str, for_tensors: str = "") -> Function:
    return Function(run, is_number, usage, for_tensors)


FUNCTIONS: Mapping[str, Function] = {
    "len": Function(len, _is_sized, "len(items)", "read a size with h.shape[1]"),
    "enumerate": Function(_enumerate, lambda value: is_sequence(value) or type(value) is int, "enumerate(items)"),
    "zip": Function(lambda *items, strict=False: tuple(zip(*items, strict=strict)), is_sequence, "zip(first, second)"),
    "reversed": Function(lambda items: tuple(reversed(items)), is_sequence, "reversed(items)", "write flip(h, 1)"),
    "list": Function(list, is_sequence, "list(items)"),
    "tuple": Function(tuple, is_sequence, "tuple(items)"),
    "any": Function(lambda items: any(map(truth, items)), is_sequence, "any(items)"),
    "all": Function(lambda items: all(map(truth, items)), is_sequence, "all(items)"),
    "sum": Function(_sum, is_sequence, "sum(items)"),
    "min": Function(
        min,
        _is_numeric,
        "min(a, b) for numbers, or amin(dim) for a tensor",
        "write minimum(a, b), amin(h, dim) or clamp(h, low, high)",
    ),
    "max": Function(
        max,
        _is_numeric,
        'max(a, b) for numbers; for a tensor, amax(dim) or pool_tokens("max")',
        "write maximum(a, b), amax(h, dim) or clamp(h, low, high)",
    ),
    "round": _of_numbers(_round, "round(number)"),
    "int": _of_numbers(int, "int(number)", 'write cast(h, "int64")'),
    "float": _of_numbers(float, "float(number)", "write cast(h)"),
    "ceil": _of_numbers(math.ceil, "ceil(number)"),
    "floor": _of_numbers(math.floor, "floor(number)"),
    "log2": _of_numbers(math.log2, "log2(number)", "write log(h) / log(2)"),
    "abs": _of_numbers(abs, "abs(number)"),
    "sqrt": _of_numbers(math.sqrt, "sqrt(number)"),
    "exp": _of_numbers(math.exp, "exp(number)"),
    "log": _of_numbers(math.log, "log(number)"),
    "sin": _of_numbers(math.sin, "sin(number)"),
    "cos": _of_numbers(math.cos, "cos(number)"),
    "pow": _of_numbers(lambda base, exponent: calculate(base, "**", exponent), "pow(base, exponent)"),
}


def is_for_function(name: str, positional: Sequence[Value], has_keywords: bool) -> bool:
    """Where an operator has the same name: `sqrt(64)` is a number, while `sqrt()` and `sqrt(h)` are layers."""
    least = 2 if name == "pow" else 1
    if has_keywords or len(positional) < least:
        return False
    return all(FUNCTIONS[name].takes(value) or isinstance(value, FreeSize) for value in positional)


def call_function(name: str, positional: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    function = FUNCTIONS[name]
    remedy = f"write {function.usage}"
    try:
        if all(map(function.takes, positional)) and all(map(is_number, keywords.values())):
            result = function.run(*positional, **keywords)
            return bounded(result) if is_number(result) else result
    except HNDLError:
        raise
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        if name == "zip":
            remedy = "pass tuples or lists of the same length"
    if any(map(holds_tensor, positional)):
        remedy = function.for_tensors or remedy
    elif any(isinstance(value, FreeSize) for value in positional):
        remedy = "give the axis a fixed size"
    given = listing([*map(describe, positional), *(f"{key}=" for key in keywords)]) or "nothing"
    raise HNDLError("E_ARGUMENT", f"{name} cannot take {given}", help=remedy)

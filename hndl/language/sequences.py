"""Tuples and lists, and what can be tested while a network is being built."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

from ..errors import HNDLError
from ..text import count
from ..values import FrozenDict, Initializer
from .sizes import FreeSize
from .tensors import Value, contents, describe, is_sequence, is_tensor, refuse_dropped

MAX_ITEMS = 10_000
_DEEPEST = 16
_ORDERS: dict[str, Callable[[Value, Value], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def too_many_items() -> HNDLError:
    return HNDLError("E_RESOURCE", "this tuple or list holds too much", help="keep tuples and lists small and shallow")


def frozen(value: Value) -> Value:
    """A value with tuples for its lists, as a layer keeps it. One that holds too much, or itself, is refused."""
    refuse_dropped(value)
    if not is_sequence(value):
        return value
    if any(True for _ in itertools.islice(contents(value), MAX_ITEMS + len(value) + 1, None)):
        raise too_many_items()
    return _frozen(value, _DEEPEST)


def _frozen(value: Value, depth: int) -> Value:
    refuse_dropped(value)
    if not is_sequence(value):
        return value
    if not depth:
        raise too_many_items()
    return tuple(_frozen(item, depth - 1) for item in value)


def joined(left: Value, symbol: str, right: Value) -> Value:
    """`a + b` of two sequences or two strings, or a sequence times an integer. Anything else gives `None`."""
    if symbol == "*" and is_sequence(right):
        left, right = right, left
    if symbol == "*" and is_sequence(left) and type(right) is int:
        _check_length(len(left) * right)
        return operator.mul(left, max(right, 0) if left else 0)
    are_strings = isinstance(left, str) and isinstance(right, str)
    if symbol == "+" and (are_strings or (is_sequence(left) and is_sequence(right))):
        _check_length(len(left) + len(right))
        return left + type(left)(right)
    return None


def _check_length(length: int) -> None:
    if length > MAX_ITEMS:
        raise too_many_items()


def item_at(value: Value, position: Value) -> Value:
    """`value[position]`, for anything but a tensor."""
    refuse_dropped(value)
    if isinstance(value, dict) and isinstance(position, str) and position in value:
        return value[position]
    if not is_sequence(value):
        remedy = "index a tuple by position, or a mapping by one of its keys"
        raise HNDLError("E_ARGUMENT", f"{describe(value)} has no entry {describe(position)}", help=remedy)
    if isinstance(position, slice):
        check_slice(position)
    elif type(position) is not int or not -len(value) <= position < len(value):
        message = f"a {type(value).__name__} of {count(len(value), 'item')} has no position {describe(position)}"
        raise HNDLError("E_ARGUMENT", message, help="positions count from 0")
    return value[position]


def check_slice(part: slice) -> None:
    for bound in (part.start, part.stop, part.step):
        if bound is not None and type(bound) is not int:
            message = f"a slice takes integers, not {describe(bound)}"
            raise HNDLError("E_ARGUMENT", message, help="calculate it from integers, and divide with //")
    if part.step == 0:
        raise HNDLError("E_ARGUMENT", "the step of a slice cannot be 0", help="leave it out to take every item")


def call_method(items: Value, name: str, arguments: list[Value]) -> Value:
    """`append`, `extend` or `pop`."""
    if type(items) is not list:
        remedy = "write it in square brackets, or convert it with list(...)"
        raise HNDLError("E_ARGUMENT", f"{name} needs a list, not {describe(items)}", help=remedy)
    if name == "pop" and len(arguments) <= 1:
        if not items:
            raise HNDLError("E_ARGUMENT", "this list is empty", help="pop only as many items as were appended")
        position = arguments[0] if arguments else -1
        if type(position) is int:
            item_at(items, position)
            return items.pop(position)
    elif name == "append" and len(arguments) == 1:
        _check_length(len(items) + 1)
        return items.append(arguments[0])
    elif name == "extend" and len(arguments) == 1 and is_sequence(arguments[0]):
        _check_length(len(items) + len(arguments[0]))
        return items.extend(arguments[0])
    remedy = "write append(item), extend(items), pop() or pop(position)"
    raise HNDLError("E_ARGUMENT", f"{name} cannot take {describe(tuple(arguments))}", help=remedy)


def truth(value: Value) -> bool:
    refuse_dropped(value)
    if is_tensor(value):
        raise _tests_a_tensor()
    return bool(value)


def compare(left: Value, symbol: str, right: Value) -> bool:
    if symbol in ("is", "is not"):
        return (left is right or _is_same_constant(left, right)) == (symbol == "is")
    if symbol in ("==", "!="):
        return _equal(frozen(left), frozen(right)) == (symbol == "==")
    if symbol in ("in", "not in"):
        return _contains(frozen(right), frozen(left)) == (symbol == "in")
    for value in (left, right):
        if is_tensor(value):
            raise _tests_a_tensor()
        if isinstance(value, FreeSize):
            value.refuse_test()
    try:
        return _ORDERS[symbol](frozen(left), frozen(right))
    except TypeError:
        message = f"{symbol} cannot compare {describe(left)} with {describe(right)}"
        raise HNDLError("E_ARGUMENT", message, help="compare two numbers") from None


def _is_same_constant(left: Value, right: Value) -> bool:
    """Which equal numbers are one object is Python's own affair, and must not decide a network."""
    is_plain = not (is_tensor(left) or is_sequence(left) or isinstance(left, FreeSize))
    return is_plain and type(left) is type(right) and left == right


def _equal(left: Value, right: Value) -> bool:
    if is_tensor(left) or is_tensor(right):
        raise _tests_a_tensor()
    if type(left) is not tuple or type(right) is not tuple:
        return bool(left == right)
    # Two shapes that differ in a fixed size differ whatever their free sizes are.
    pairs = sorted(zip(left, right), key=lambda pair: FreeSize in map(type, pair))
    return len(left) == len(right) and all(itertools.starmap(_equal, pairs))


def _contains(container: Value, item: Value) -> bool:
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if not isinstance(container, tuple | FrozenDict) or isinstance(container, Initializer):
        remedy = "write the choices as a tuple, as in i in (0, 2)"
        raise HNDLError("E_ARGUMENT", f"in cannot look into {describe(container)}", help=remedy)
    return any(_equal(item, other) for other in container)


def _tests_a_tensor() -> HNDLError:
    message = "a tensor cannot be tested or compared: it has no values while the network is being built"
    remedy = "choose between tensors with where(mask, a, b); test h.shape[1], or write h is None"
    return HNDLError("E_ARGUMENT", message, help=remedy)

"""Turn `a + b` and `h[:, 0]` into calls of operators. Both front ends use this."""

from __future__ import annotations

import numbers

from ..errors import HNDLError
from ..graph import Site
from .builder import GraphBuilder
from .passed import Passed
from .sequences import check_slice
from .sizes import FreeSize, common_source
from .tensors import Tensor, Value, describe, holds_tensor, is_sequence, is_tensor, refuse_dropped

_ALIASES = {"+": "plus", "-": "minus", "*": "times", "/": "div", "**": "pow", "@": "broadcast_matmul"}


def arithmetic(builder: GraphBuilder, left: Value, symbol: str, right: Value, site: Site) -> Value:
    """Add the node for an operation in which one side at least is a tensor."""
    if symbol not in _ALIASES:
        raise HNDLError("E_ARGUMENT", f"{symbol} works on numbers, not on a tensor", help="divide a tensor with /")
    for value in (left, right):
        if is_tensor(value):
            continue
        refuse_dropped(value)
        if symbol == "@":
            message = f"@ multiplies two tensors, but gets {describe(value)}"
            raise HNDLError("E_ARGUMENT", message, help="multiply by a number with *")
        if not isinstance(value, numbers.Real | FreeSize):
            remedy = "write a number, or the result of a layer"
            if holds_tensor(value):
                remedy = "pick one of them, as in parts[0]; to lengthen a list, write parts + [h]"
            raise HNDLError("E_ARGUMENT", f"{symbol} cannot join a tensor and {describe(value)}", help=remedy)
    operands = [int(value) if type(value) is bool else value for value in (left, right)]
    passed = [Passed(None, value, range(position, position + 1)) for position, value in enumerate(operands)]
    return builder.call_builtin(_ALIASES[symbol], passed, site)


def index(builder: GraphBuilder, tensor: Tensor, key: Value, site: Site) -> Value:
    """Add the node for `tensor[key]`. It gets the key as text, which is how the table should show it."""
    parts = key if type(key) is tuple else (key,)
    bounds = [bound for part in parts for bound in _bounds(part)]
    free = [bound for bound in bounds if isinstance(bound, FreeSize)]
    passed = [Passed(None, tensor, range(1))]
    texts: dict[int, str] = {}
    if free:
        source, formulas = common_source(free)
        texts = {id(size): formula for size, formula in zip(free, formulas)}
        passed.append(Passed("like", source))
    passed.append(Passed("key", ", ".join(_written(part, texts) for part in parts)))
    return builder.call_builtin("index", passed, site)


def changes_the_batch(key: Value) -> bool:
    first = key[0] if type(key) is tuple and key else key
    if isinstance(first, slice):
        return any(bound is not None for bound in _bounds(first))
    return first is None or type(first) is int


def _bounds(part: Value) -> tuple[Value, ...]:
    return (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)


def _written(part: Value, free_texts: dict[int, str]) -> str:
    if isinstance(part, slice):
        start, stop = (None if isinstance(bound, FreeSize) else bound for bound in (part.start, part.stop))
        check_slice(slice(start, stop, part.step))
        words = ["" if bound is None else _written(bound, free_texts) for bound in _bounds(part)]
        return ":".join(words).removesuffix(":")
    if isinstance(part, FreeSize):
        return free_texts[id(part)]
    if part is None or part is ... or type(part) is int:
        return "..." if part is ... else str(part)

    remedy = "an index holds integers, slices, None and ..."
    if is_tensor(part):
        remedy = "pick one token with gather_token, look ids up with embedding, or choose values with where"
    elif is_sequence(part):
        remedy = "take a slice, or join single positions with stack"
    elif type(part) is float:
        remedy = "calculate it from integers, and divide with //"
    raise HNDLError("E_ARGUMENT", f"a tensor cannot be indexed with {describe(part)}", help=remedy)

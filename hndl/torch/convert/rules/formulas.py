"""Functions that have no operator, but are a short formula of those that do."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ....tracing.flow import Operation
from ..steps import Unsayable, Wire
from ..translator import Rule, Translator
from .arithmetic import broadcast, combine, reduced
from .operands import tensor_of

_SMALLEST_SQUARE = 1e-36
"""A norm is not taken of less. Its gradient at 0 is then 0, as PyTorch has it, and not NaN."""


def _negated(t: Translator, x: Wire) -> Wire:
    return combine(t, "*", -1, x)


def _log_sigmoid(t: Translator, x: Wire) -> Wire:
    return _negated(t, t.emit("softplus", [_negated(t, x)]))


def _softsign(t: Translator, x: Wire) -> Wire:
    return combine(t, "/", x, combine(t, "+", 1, t.emit("abs", [x])))


def _tanhshrink(t: Translator, x: Wire) -> Wire:
    return combine(t, "-", x, t.emit("tanh", [x]))


def _of_one_tensor(formula: Callable[[Translator, Wire], Wire]) -> Rule:
    def rule(t: Translator, operation: Operation) -> None:
        x = t.cast(t.wire(tensor_of(operation)), operation.result.dtype)
        t.give(formula(t, x), operation.result)

    return rule


def _celu(t: Translator, operation: Operation) -> None:
    alpha = float(operation.argument(1, "alpha", 1.0))
    x = combine(t, "/", t.wire(tensor_of(operation)), alpha)
    t.give(combine(t, "*", t.emit("elu", [x]), alpha), operation.result)


def _lerp(t: Translator, operation: Operation) -> None:
    operands = [operation.argument(position, name) for position, name in enumerate(("input", "end", "weight"))]
    start, end, weight = broadcast(t, operands, operation.result)
    way = combine(t, "*", weight, combine(t, "-", end, start))
    t.give(combine(t, "+", start, way), operation.result)


def _order(t: Translator, operation: Operation) -> None:
    """`a > b` where `relu(a - b)` is not 0, and `a >= b` where `relu(b - a)` is."""
    operands = [operation.argument(0, "input"), operation.argument(1, "other")]
    larger, smaller = broadcast(t, operands, operation.result, torch.float32)
    if operation.name in ("lt", "ge"):
        larger, smaller = smaller, larger
    is_larger = t.cast(t.emit("relu", [combine(t, "-", larger, smaller)]), torch.bool)
    if operation.name in ("ge", "le"):
        is_larger = t.cast(combine(t, "-", 1, t.cast(is_larger, torch.float32)), torch.bool)
    t.give(is_larger, operation.result)


def _norm(t: Translator, operation: Operation) -> None:
    order = operation.argument(1, "p" if operation.name == "norm" else "ord")
    dims = operation.argument(2, "dim")
    is_of_matrices = operation.name == "linalg_norm" and not isinstance(dims, int)
    if order not in (None, "fro") and (order not in (1, 2) or is_of_matrices):
        raise Unsayable("takes a norm other than the Euclidean")
    x = t.wire(tensor_of(operation))
    if order == 1:
        t.give(reduced(t, operation, "sum", t.emit("abs", [x]), dims, operation.result), operation.result)
        return
    squares = reduced(t, operation, "sum", combine(t, "**", x, 2), dims, operation.result)
    squares = t.emit("clamp", [squares], {"min": _SMALLEST_SQUARE, "max": t.finite(torch.inf)})
    t.give(t.emit("sqrt", [squares]), operation.result)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gt", "ge", "lt", "le"), _order),
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _norm),
    "log_sigmoid": _of_one_tensor(_log_sigmoid),
    "softsign": _of_one_tensor(_softsign),
    "tanhshrink": _of_one_tensor(_tanhshrink),
    "celu": _celu,
    "lerp": _lerp,
}

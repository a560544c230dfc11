"""Functions that have no operator, but are a short formula of those that do."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ....tracing.flow import Operation
from ..steps import Several, Unsayable, Wire
from ..translator import Rule, Translator
from ..views import View
from .arithmetic import broadcast, combine, inverted, reduced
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
        is_larger = inverted(t, is_larger)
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


def _cosine_similarity(t: Translator, operation: Operation) -> None:
    first, second = operation.inputs
    if len(first.shape) != len(second.shape):
        raise Unsayable("calls cosine_similarity on tensors with different numbers of axes")
    dim = operation.argument(2, "dim", 1)
    settings = {"dim": t.axis(first, dim, operation), "eps": float(operation.argument(3, "eps", 1e-8))}
    units = [t.emit("l2_norm", [t.wire(value)], settings) for value in (first, second)]
    t.give(reduced(t, operation, "sum", combine(t, "*", *units), dim, operation.result), operation.result)


def _one_hot(t: Translator, operation: Operation) -> None:
    """1 where an id equals its place along the new axis."""
    if operation.argument(1, "num_classes", -1) < 0:
        raise Unsayable("takes the number of classes from its data")
    result = operation.result
    ids = t.wire(tensor_of(operation))
    column = t.materialize(View.of(ids, 0).with_new_axis(ids.rank))
    shape = (ids.shape[0], *[1] * (ids.rank - 1), result.shape[-1])
    ones = t.emit("constant", [ids], {"shape": Several(shape[1:]), "value": 1.0}, shape=shape, dtype=torch.float32)
    places = combine(t, "-", t.emit("cumsum", [ones], {"dim": -1}), 1)
    distance = t.emit("abs", [combine(t, "-", t.cast(column, torch.float32), places)])
    t.give(t.cast_back(t.emit("relu", [combine(t, "-", 1, distance)]), result.dtype), result)


def _shuffle_channels(t: Translator, operation: Operation) -> None:
    x = t.image(tensor_of(operation), operation)
    groups = int(operation.argument(1, "groups"))
    view = View.of(x, 0)
    shape = (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    split = view.reshaped(shape, [None, groups, None, *map(view.size, range(2, x.rank))], 0)
    if split is None:
        raise Unsayable("shuffles groups of one channel")
    t.give(t.materialize(split.permuted([0, 2, 1, *range(3, len(shape))]).merged(1, 2)), operation.result)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gt", "ge", "lt", "le"), _order),
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _norm),
    "log_sigmoid": _of_one_tensor(_log_sigmoid),
    "softsign": _of_one_tensor(_softsign),
    "tanhshrink": _of_one_tensor(_tanhshrink),
    "celu": _celu,
    "lerp": _lerp,
    "cosine_similarity": _cosine_similarity,
    "one_hot": _one_hot,
    "channel_shuffle": _shuffle_channels,
}

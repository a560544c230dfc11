"""Linear layers, and products of matrices."""

from __future__ import annotations

import string

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import Dimension, Unsayable, Weight, Wire
from ..translator import Rule, Translator
from .arithmetic import combine
from .layers import with_bias
from .operands import weight_of


def linear(t: Translator, x: Wire, width: int, weight: Weight, bias: Weight | None) -> Wire:
    weights = {"weight": weight} | ({"bias": bias} if bias else {})
    arguments = {"out_features": width, "bias": bias is not None}
    return t.emit("linear", [x], arguments, shape=(*x.shape[:-1], width), sets={x.rank - 1: "d"}, weights=weights)


def _linear_layer(t: Translator, operation: Operation, x: Value, weight: Weight, bias: Value | None) -> None:
    t.axis(x, -1, operation)
    wire = linear(t, t.wire(x), operation.result.shape[-1], weight, weight_of(bias))
    t.give(with_bias(t, wire, bias, wire.rank - 1), operation.result)


def _linear(t: Translator, operation: Operation) -> None:
    x = operation.argument(0, "input")
    matrix = operation.argument(1, "weight")
    bias = operation.argument(2, "bias")
    if len(matrix.shape) != 2:
        raise Unsayable("calls linear with a weight that is not a matrix")
    if weight := weight_of(matrix):
        _linear_layer(t, operation, x, weight, bias)
        return
    if t.runs.kind(matrix) != Kind.FIXED:
        raise Unsayable("calculates the weight of its linear as it runs")
    wire = _contract(t, operation, [x, matrix], "...i,oi->...o")
    t.give(with_bias(t, wire, bias, wire.rank - 1) if not weight_of(bias) else _refuse(operation), operation.result)


def _refuse(operation: Operation) -> Wire:
    raise Unsayable(f"calls {operation.name} in a form that no operator has")


def _transposed_weight(matrix: Value) -> Weight | None:
    weight = weight_of(matrix) if len(matrix.shape) == 2 else None
    return weight and weight._replace(transposed=not weight.transposed)


def _matmul(t: Translator, operation: Operation) -> None:
    left, right = operation.inputs[::-1] if operation.name == "rmatmul" else operation.inputs
    if weight := _transposed_weight(right):
        _linear_layer(t, operation, left, weight, None)
    else:
        t.give(_product(t, operation, left, right), operation.result)


def _product(t: Translator, operation: Operation, left: Value, right: Value) -> Wire:
    result = operation.result
    if len(right.shape) == 1:
        return _contract(t, operation, [left, right], "...i,i->...")
    if len(left.shape) == 1 or t.batch_axis(result) >= len(t.shape(result)) - 2:
        if len(right.shape) != 2:
            raise Unsayable("multiplies matrices along the batch")
        return _contract(t, operation, [left, right], "...i,io->...o")
    wires = {value: t.aligned(value, result) for value in sorted((left, right), key=lambda each: -t.runs.kind(each))}
    a, b = wires[left], wires[right]
    leading = [own if size > 1 else other for size, own, other in zip(a.shape[:-2], a.dimensions, b.dimensions)]
    dimensions = [*leading, a.dimensions[-2], b.dimensions[-1]]
    return t.emit("@", [a, b], shape=t.shape_with_batch_first(result), dimensions=dimensions)


def _add_matmul(t: Translator, operation: Operation) -> None:
    base, left, right = operation.inputs
    alpha = operation.kwargs.get("alpha", 1)
    beta = operation.kwargs.get("beta", 1)
    weight = _transposed_weight(right)
    if weight and alpha == beta == 1 and len(base.shape) == 1:
        _linear_layer(t, operation, left, weight, base)
        return
    wire = combine(t, "*", _product(t, operation, left, right), t.number(alpha))
    if beta:
        wire = combine(t, "+", wire, combine(t, "*", t.aligned(base, operation.result), t.number(beta)))
    t.give(wire, operation.result)


def _einsum(t: Translator, operation: Operation) -> None:
    equation = operation.args[0]
    if not isinstance(equation, str) or "->" not in equation:
        _refuse(operation)
    t.give(_contract(t, operation, operation.inputs, equation.replace(" ", "")), operation.result)


def _contract(t: Translator, operation: Operation, operands: list[Value], equation: str) -> Wire:
    """An `einsum` in which every term starts with the batch."""
    result = operation.result
    spare = [letter for letter in ("b", *string.ascii_letters) if letter not in equation]
    terms = []
    for term, value in zip(equation.replace("->", ",").split(","), [*operands, result]):
        hidden = len(value.shape) - len(term.replace("...", ""))
        terms.append(term.replace("...", "".join(reversed(spare[2 : 2 + hidden]))))
    batch = terms[-1][t.batch_axis(result)] if t.has_batch(result) else spare[0]

    wires: dict[int, Wire] = {}
    for index in sorted(range(len(operands)), key=lambda index: -t.runs.kind(operands[index])):
        value = operands[index]
        if t.has_batch(value) and terms[index][t.batch_axis(value)] != batch:
            raise Unsayable("combines the examples of a batch with each other")
        if batch in terms[index] and not t.has_batch(value):
            wires[index] = t.materialize(t.with_batch_at(t.moved(value), terms[index].index(batch)))
        else:
            wires[index] = t.wire(value)
    terms = [batch + term.replace(batch, "", 1) for term in terms]
    inputs = [wires[index] for index in range(len(operands))]
    by_letter = {letter: each for term, wire in zip(terms, inputs) for letter, each in zip(term, wire.dimensions)}
    dimensions = [by_letter.get(letter) or Dimension() for letter in terms[-1]]
    arguments = {"equation": f"{','.join(terms[:-1])}->{terms[-1]}"}
    return t.emit("einsum", inputs, arguments, shape=t.shape_with_batch_first(result), dimensions=dimensions)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("matmul", "rmatmul", "mm", "bmm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _add_matmul),
    "linear": _linear,
    "einsum": _einsum,
}

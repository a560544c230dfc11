"""Arithmetic value by value, masks, and sums and means over axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import INDEX, Axis, Dimension, Formula, Several, Slice, Unsayable, Weight, Wire
from ..translator import Rule, Translator
from .layers import clamp
from .operands import follow_shape, short_axis, tensor_of, weight_of
from .randomness import dropped, noise_like

_SIGNS = {
    **dict.fromkeys(("add", "iadd", "radd"), "+"),
    **dict.fromkeys(("sub", "isub", "rsub", "subtract"), "-"),
    **dict.fromkeys(("mul", "imul", "rmul", "multiply"), "*"),
    **dict.fromkeys(("div", "idiv", "rdiv", "truediv", "itruediv", "rtruediv", "divide", "true_divide"), "/"),
    **dict.fromkeys(("pow", "ipow", "rpow"), "**"),
}
_OF_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
_REFLECTED = ("rsub", "rdiv", "rtruediv", "rpow")
_EXPANSIONS = ("expand", "expand_as", "broadcast_to")


def _binary(t: Translator, operation: Operation) -> None:
    sign = _SIGNS[operation.name]
    if operation.kwargs.get("rounding_mode"):
        raise Unsayable("divides with rounding")
    operands = [operation.argument(0, "input"), operation.argument(1, "exponent" if sign == "**" else "other")]
    if operation.name in _REFLECTED:
        operands.reverse()
    result = operation.result
    if sign == "*" and (wire := dropped(t, operands, result)):
        t.give(wire, result)
        return
    left, right = broadcast(t, operands, result)
    if (alpha := operation.kwargs.get("alpha", 1)) != 1:
        right = combine(t, "*", right, t.number(alpha))
    t.give(combine(t, sign, left, right), result)


def combine(t: Translator, sign: str, left: Any, right: Any) -> Any:
    """`left sign right`, where each is a wire or a number. Adding 0 or multiplying by 1 writes nothing."""
    if not isinstance(left, Wire) and not isinstance(right, Wire):
        return _OF_NUMBERS[sign](left, right)
    neutral = 0 if sign in "+-" else 1
    if not isinstance(right, Wire):
        return left if right == neutral else t.emit(sign, [left], {"number": right, "number_first": False})
    if not isinstance(left, Wire):
        is_neutral = left == neutral and sign in ("+", "*")
        return right if is_neutral else t.emit(sign, [right], {"number": left, "number_first": True})
    return t.emit(sign, [left, right], shape=tuple(map(max, left.shape, right.shape)))


def broadcast(t: Translator, operands: Sequence[Any], result: Value, dtype: torch.dtype | None = None) -> list[Any]:
    """The operands as numbers, or as wires with the result's number of axes and its dtype."""
    found = {index: _unexpanded(operand) for index, operand in enumerate(operands)}
    numbers = {index: number for index, operand in found.items() if (number := t.number(operand)) is not None}
    shapes = [operand.shape for index, operand in found.items() if index not in numbers]
    if not shapes or torch.broadcast_shapes(*shapes) != result.shape:  # so they must make up the shape themselves
        found = dict(enumerate(operands))
        numbers = {index: t.number(operand) for index, operand in found.items() if not isinstance(operand, Value)}

    wires: dict[int, Wire] = {}
    tensors = [index for index in found if index not in numbers]
    for index in sorted(tensors, key=lambda index: -t.runs.kind(found[index])):  # data first, for the others to follow
        partner = next(iter(wires.values()), None)
        wire = partner and (noise_like(t, found[index], result, partner) or _one_row(t, found[index], partner))
        wire = wire or t.aligned(found[index], result)
        if partner:
            follow_shape(wire, partner)
        elif t.runs.kind(found[index]) == Kind.DATA:
            t.anchor = wire
        wires[index] = t.cast(wire, dtype or result.dtype)
    return [wires[index] if index in wires else numbers[index] for index in found]


def _unexpanded(operand: Any) -> Any:
    """Broadcasting makes an `expand` needless."""
    while isinstance(operand, Value) and operand.producer and operand.producer.name in _EXPANSIONS:
        if operand.before_write or not operand.producer.grad_enabled:
            break
        operand = operand.producer.inputs[0]
    return operand


def _one_row(t: Translator, value: Value, partner: Wire) -> Wire | None:
    """An embedding of ids that are fixed: all one id, as BERT's token types are, or the positions 0, 1, 2 and so on."""
    lookup = value.producer
    if lookup is None or lookup.name != "embedding" or partner.rank != 3 or value.shape[-2:] != partner.shape[1:]:
        return None
    ids, table = lookup.inputs[:2]
    weight = weight_of(table)
    if t.runs.kind(ids) != Kind.FIXED or weight is None or not lookup.grad_enabled:
        return None
    numbers = t.runs.table(ids).flatten().tolist()
    first = numbers[0]
    padding = lookup.argument(2, "padding_idx")
    if padding is not None and padding % table.shape[0] in numbers:
        return None
    if set(numbers) == {first}:
        rows = Slice(first or None, first + 1)
    elif numbers == list(range(first, first + partner.shape[1])):
        length: Any = Axis(partner, 1)
        rows = Slice(first or None, Formula("+", length, first) if first else length)
    else:
        return None
    return _rows_of(t, weight, table.shape, rows, partner)


def _rows_of(t: Translator, weight: Weight, table: tuple[int, ...], rows: Slice, partner: Wire) -> Wire:
    batch, tokens, features = partner.dimensions
    whole = t.emit(
        "parameter",
        [partner],
        {"shape": Several((table[0], Axis(partner, 2)))},
        shape=(partner.shape[0], *table),
        dimensions=[batch, Dimension(), features],
        weights={"weight": weight},
    )
    is_one = isinstance(rows.stop, int)
    return t.emit(
        INDEX,
        [whole],
        {"key": Several((Slice(), rows))},
        shape=(partner.shape[0], 1 if is_one else partner.shape[1], table[1]),
        dimensions=[batch, Dimension() if is_one else tokens, features],
    )


def _with_number(sign: str, number: float, is_first: bool = False) -> Rule:
    def rule(t: Translator, operation: Operation) -> None:
        wire = t.cast(t.wire(tensor_of(operation)), operation.result.dtype)
        t.finish(operation, sign, [wire], {"number": number, "number_first": is_first})

    return rule


def _add_product(t: Translator, operation: Operation) -> None:
    operands = [operation.argument(position, name) for position, name in enumerate(("input", "tensor1", "tensor2"))]
    base, first, second = broadcast(t, operands, operation.result)
    term = combine(t, "*" if operation.name == "addcmul" else "/", first, second)
    term = combine(t, "*", term, t.number(operation.kwargs.get("value", 1)))
    t.give(combine(t, "+", base, term), operation.result)


def _extreme(t: Translator, operation: Operation) -> None:
    """`max` and `min` take either a second tensor or an axis."""
    name = operation.name[:3]
    other = operation.argument(1, "other")
    if not isinstance(other, Value):
        _reduce(t, operation, f"a{name}", operation.outputs[0])
    elif (bound := t.number(other)) is not None:
        clamp(t, operation, tensor_of(operation), *((bound, None) if name == "max" else (None, bound)))
    else:
        t.finish(operation, f"{name}imum", broadcast(t, operation.inputs, operation.result))


def _reduction(t: Translator, operation: Operation) -> None:
    for name, result in zip(operation.name.split("_"), operation.outputs):  # `var_mean` gives two
        _reduce(t, operation, name, result)


def _reduce(t: Translator, operation: Operation, op: str, result: Value) -> None:
    dims = operation.argument(1, "dim", operation.kwargs.get("axis"))
    t.give(reduced(t, operation, op, t.wire(tensor_of(operation)), dims, result), result)


def reduced(t: Translator, operation: Operation, op: str, wire: Wire, dims: Any, result: Value) -> Wire:
    """`op` over PyTorch's `dims`, of a wire that has the shape of the operation's first tensor."""
    x = tensor_of(operation)
    if dims is None or isinstance(dims, bool) or dims in ((), []):
        dims = range(len(x.shape))
    axes = sorted(t.axis(x, dim, operation) for dim in ([dims] if isinstance(dims, int) else dims))
    keepdim = len(result.shape) == len(x.shape)
    arguments: dict[str, Any] = {
        "dim": short_axis(wire, axes[0]) if len(axes) == 1 else tuple(axes),
        "keepdim": keepdim,
    }
    if op in ("var", "std"):
        correction = operation.kwargs.get("correction")
        arguments["correction"] = float(operation.argument(2, "unbiased", True) if correction is None else correction)
    dimensions = [
        Dimension(dimension.letter) if axis in axes else dimension
        for axis, dimension in enumerate(wire.dimensions)
        if keepdim or axis not in axes
    ]
    shape = t.shape_with_batch_first(result)
    wire = t.emit(op, [t.cast(wire, torch.float32)], arguments, shape=shape, dimensions=dimensions)
    return t.cast_back(wire, result.dtype)


def inverted(t: Translator, mask: Wire) -> Wire:
    return t.cast_back(combine(t, "-", 1, t.cast(mask, torch.float32)), torch.bool)


def _compare(t: Translator, operation: Operation) -> None:
    dtype = torch.int64 if not any(value.dtype.is_floating_point for value in operation.inputs) else torch.float32
    operands = [operation.argument(0, "input"), operation.argument(1, "other")]
    differs = t.cast(combine(t, "-", *broadcast(t, operands, operation.result, dtype)), torch.bool)
    t.give(differs if operation.name == "ne" else inverted(t, differs), operation.result)


def _logic(t: Translator, operation: Operation) -> None:
    if any(value.dtype != torch.bool for value in operation.inputs):
        raise Unsayable("calculates with the bits of integers")
    if len(operation.inputs) == 1:
        t.give(inverted(t, t.wire(tensor_of(operation))), operation.result)
        return
    sign = "*" if operation.name.endswith("and") else "+"
    both = combine(t, sign, *broadcast(t, operation.inputs, operation.result, torch.float32))
    t.give(t.cast(both, torch.bool), operation.result)


def _choose(t: Translator, operation: Operation) -> None:
    result = operation.result
    if not isinstance(result, Value) or result.dtype != torch.float32:
        raise Unsayable(f"calls {operation.name} on what is not floating-point")
    if operation.name == "masked_fill":
        operands = [operation.argument(1, "mask"), operation.argument(2, "value"), operation.argument(0, "input")]
    elif operation.function is torch.Tensor.where:
        operands = [operation.argument(1, "condition"), operation.args[0], operation.argument(2, "other")]
    else:
        operands = [operation.argument(position, name) for position, name in enumerate(("condition", "input", "other"))]
    shape = t.shape_with_batch_first(result)
    wires = {
        index: t.aligned(operand, result)
        for index, operand in enumerate(operands)
        if not index or t.number(operand) is None
    }
    full = next((wire for wire in wires.values() if wire.shape == shape), None)
    inputs = []
    for index, operand in enumerate(operands):
        if index in wires:
            inputs.append(stretched(t, t.cast(wires[index], result.dtype if index else torch.bool), shape, full))
        else:
            arguments = {"shape": Several(() if full else shape[1:]), "value": float(t.number(operand))}
            inputs.append(t.emit("constant", [full or wires[0]], arguments, shape=shape, dtype=result.dtype))
    t.finish(operation, "where", inputs)


def stretched(t: Translator, wire: Wire, shape: tuple[int, ...], full: Wire | None) -> Wire:
    """For the operators that do not broadcast. `full` is a tensor to read the new sizes from."""
    if wire.shape == shape:
        return wire
    counts = [
        1 if wire.shape[axis] == shape[axis] else Axis(full, axis) if full else shape[axis]
        for axis in range(1, len(shape))
    ]
    dimensions = [
        own if count == 1 else full.dimensions[axis] if full else Dimension()
        for axis, (own, count) in enumerate(zip(wire.dimensions, (1, *counts)))
    ]
    return t.emit("repeat", [wire], {"repeats": Several(tuple(counts))}, shape=shape, dimensions=dimensions)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_SIGNS, _binary),
    **dict.fromkeys(("neg", "negative"), _with_number("*", -1, is_first=True)),
    **dict.fromkeys(("addcmul", "addcdiv"), _add_product),
    **dict.fromkeys(("max", "min", "maximum", "minimum"), _extreme),
    **dict.fromkeys(("mean", "sum", "amax", "amin", "var", "std", "var_mean", "std_mean"), _reduction),
    **dict.fromkeys(("eq", "ne"), _compare),
    **dict.fromkeys(("invert", "logical_not", "bitwise_not"), _logic),
    **{f"{prefix}{name}": _logic for prefix in ("", "r", "i", "logical_", "bitwise_") for name in ("and", "or")},
    **dict.fromkeys(("where", "masked_fill"), _choose),
    "square": _with_number("**", 2),
    "reciprocal": _with_number("/", 1, is_first=True),
}

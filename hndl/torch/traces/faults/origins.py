"""Follow a size or a dtype back through a flow, to the input, the argument or the operation that set it."""

from __future__ import annotations

import math

from ....tracing.flow import Operation, Value
from .fault import Axis, Setting, setting
from .shapes import requested_shape

_FLATTENING = ("flatten", "view", "reshape")
_JOINING = ("cat", "concat", "concatenate")
_CASTS = ("to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool")


def origin_of_size(start: Axis) -> Axis | Setting:
    """The earliest axis that has this size for the same reason, or the layer's argument that made it."""
    value, axis = start
    while (operation := value.producer) is not None:
        axis %= len(value.shape)
        if value.before_write is not None:
            value = value.before_write
            continue
        if made := _set_by_layer(operation, value, axis):
            if isinstance(made, Setting):
                return made
            value, axis = made
            continue
        earlier = _passed_on(operation, value, axis)
        if earlier is None:
            break
        value, axis = earlier
    return Axis(value, axis % len(value.shape))


def parts_of_size(origin: Axis) -> tuple[str, list[Axis]]:
    """For a size that is a product or a sum of earlier ones: the sign, and those."""
    operation = origin.value.producer
    if operation is None:
        return "", []
    if operation.name in _JOINING:
        parts = [Axis(value, origin.axis) for value in operation.inputs if len(value.shape) == len(origin.value.shape)]
        return "+", parts if sum(part.size for part in parts) == origin.size else []
    if operation.name in _FLATTENING:
        x = operation.inputs[0]
        before = math.prod(origin.value.shape[: origin.axis])
        for start in reversed(range(len(x.shape))):
            for end in reversed(range(start + 2, len(x.shape) + 1)):
                if math.prod(x.shape[:start]) == before and math.prod(x.shape[start:end]) == origin.size:
                    return "×", [Axis(x, axis) for axis in range(start, end)]
    return "", []


def origin_of_dtype(value: Value) -> Value:
    """The earliest tensor that has this dtype for the same reason."""
    while (operation := value.producer) is not None:
        operands = operation.inputs[:1] if operation.name in _CASTS else operation.inputs
        earlier = next((operand for operand in operands if operand.dtype == value.dtype), None)
        if earlier is None:
            break
        value = earlier
    return value


def _set_by_layer(operation: Operation, value: Value, axis: int) -> Axis | Setting | None:
    name = operation.name
    weight = operation.argument(1, "weight")
    is_last = axis == len(value.shape) - 1
    made = None
    if name == "linear" and is_last:
        made = setting(operation, "out_features", weight, 0)
    elif name == "embedding" and is_last:
        made = setting(operation, "embedding_dim", weight, 1)
    elif name.startswith("conv") and isinstance(weight, Value) and axis == len(value.shape) - len(weight.shape) + 1:
        made = setting(operation, "out_channels", weight, 1 if "transpose" in name else 0)
    elif name in ("lstm", "gru", "rnn_tanh", "rnn_relu") and is_last:
        made = Setting(operation.scope, "hidden_size")
    return made if isinstance(made, Axis | Setting) else None


def _passed_on(operation: Operation, value: Value, axis: int) -> Axis | None:
    """The axis of an operand that became this one."""
    size = value.shape[axis]
    operands = sorted(operation.inputs, key=lambda operand: operand.producer is None and operand.source != "input")
    if not operands or operation.name.startswith(("new_", "adaptive_")):
        return None
    x = operation.inputs[0]
    if operation.name == "permute" and (order := requested_shape(operation)):
        return Axis(x, order[axis])
    if operation.name in ("transpose", "swapaxes") and len(operation.args) == 3:
        first, second = (index % len(x.shape) for index in operation.args[1:])
        return Axis(x, {first: second, second: first}.get(axis, axis))
    if operation.name in ("matmul", "mm", "bmm", "addmm") and axis == len(value.shape) - 1:
        operands = operands[::-1]
    for operand in operands:
        from_end = axis - len(value.shape)
        for index in (axis, from_end) if operation.name in _FLATTENING else (from_end, axis):
            if -len(operand.shape) <= index < len(operand.shape) and operand.shape[index] == size:
                return Axis(operand, index)
    if x.shape.count(size) == 1 and "pool" not in operation.name and not operation.name.startswith("conv"):
        return Axis(x, x.shape.index(size))
    return None

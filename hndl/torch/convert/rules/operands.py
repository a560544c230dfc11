"""What several families of rules need of an operation's arguments."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import STATE, Axis, Several, Unsayable, Weight, Wire
from ..translator import Translator
from ..views import COPIES, RESHAPES

_TRANSPOSES = ("t", "T", "mT", "transpose", "permute")


def weight_of(value: Any) -> Weight | None:
    """The parameter that a value is, apart from its shape or a transposition."""
    transposed = False
    while isinstance(value, Value) and (producer := value.producer) and not value.before_write:
        source = producer.inputs[0] if producer.inputs else None
        if not producer.grad_enabled or source is None or source.dtype != value.dtype:
            return None
        if producer.name in _TRANSPOSES and source.source == "parameter" and len(source.shape) == 2:
            transposed = True
        elif producer.name not in (*RESHAPES, *COPIES):
            return None
        value = source
    is_parameter = isinstance(value, Value) and value.source == "parameter"
    return Weight(value.name, transposed) if is_parameter else None


def required_weight(t: Translator, value: Value, operation: Operation) -> Weight:
    weight = weight_of(value)
    if weight is not None:
        return weight
    if t.runs.kind(value) == Kind.FIXED:
        raise Unsayable(f"calls {operation.name} with a weight that is not a parameter")
    raise Unsayable(f"calculates the weight of its {operation.name} as it runs")


def one_or_each(setting: Any) -> Any:
    """A layer's setting, as one number if it is the same on all axes."""
    if isinstance(setting, str):
        return setting
    numbers = tuple(int(number) for number in (setting if isinstance(setting, tuple | list) else [setting]))
    return numbers[0] if len(set(numbers)) == 1 else numbers


def rest_of(operation: Operation, *keywords: str) -> list[Any]:
    """The numbers after the tensor, whether they were passed one by one, as a sequence or under a keyword."""
    given = operation.args[1:] or [operation.kwargs[keyword] for keyword in keywords if keyword in operation.kwargs]
    return list(given[0]) if given and isinstance(given[0], tuple | list) else list(given)


def tensor_of(operation: Operation) -> Value:
    """Its first tensor."""
    return operation.inputs[0]


def short_axis(wire: Wire, axis: int) -> int:
    """-1 for the last axis, as a person would write it."""
    return -1 if axis == wire.rank - 1 and axis > 1 else axis


def follow_shape(wire: Wire, partner: Wire, skipped: Collection[int] = ()) -> None:
    """Let a new `parameter` or `constant` read its sizes from the tensor that it meets, to change with that."""
    step = wire.step
    if step is None or step.op not in ("parameter", "constant") or wire.rank != partner.rank:
        return
    if partner.step is not None and (partner.step.order > step.order or partner.step.op in STATE):
        return
    followed = [
        axis for axis in range(1, wire.rank) if wire.shape[axis] == partner.shape[axis] > 1 and axis not in skipped
    ]
    sizes = [Axis(partner, axis) if axis in followed else wire.shape[axis] for axis in range(1, wire.rank)]
    step.arguments["shape"] = Several(tuple(sizes))
    wire.dimensions = tuple(
        partner.dimensions[axis] if axis in followed else own for axis, own in enumerate(wire.dimensions)
    )


def along_axis(t: Translator, value: Value, like: Wire, axis: int) -> Wire:
    """A vector, such as a bias, laid along one axis of `like`."""
    if t.has_batch(value):
        raise Unsayable("uses a weight or a bias that differs between examples")
    view = t.moved(value)
    view = view.merged(1, len(view.axes) - 1) if len(value.shape) > 1 else view
    for position in range(1, like.rank):
        if position != axis:
            view = view.with_new_axis(position)
    wire = t.materialize(view)
    follow_shape(wire, like)
    return wire

"""The faults that any call can have: several tensors in place of one, an axis that is not there, a wrong unpacking."""

from __future__ import annotations

import re

from ....text import count
from ....tracing.flow import Flow, Scope, Value
from .fault import Fault, Scene, Tensor

_AXIS = re.compile(r"Dimension out of range .* but got (-?\d+)")
_UNPACKING = re.compile(r"values to unpack \(expected (\d+)")


def call_fault(flow: Flow, scope: Scope, scene: Scene) -> Fault | None:
    """`scope` is the innermost call that was running when the module raised."""
    error = flow.error
    operation = flow.failed_operation
    if operation and operation.inputs and (found := _AXIS.search(str(error))):
        x = operation.inputs[0]
        message = f"{scene.layer} asks for axis {found[1]}, but {scene.shape(x)} has {_axes(x)}"
        remedy = "axes count from 0, and -1 is the last; or check that the input has all its axes"
        return Fault("E_CONSTRAINT", message, (Tensor(x),), remedy)
    if isinstance(error, TypeError | AttributeError) and "tuple" in str(error):
        return (
            _several_for_one(operation.args if operation else scope.args, scene) if scope.parent or operation else None
        )
    if isinstance(error, ValueError) and not operation and (found := _UNPACKING.search(str(error))):
        return _unpacked_shape(scope, int(found[1]), scene)
    return None


def _several_for_one(args: tuple[object, ...], scene: Scene) -> Fault | None:
    first = args[0] if args else None
    if not isinstance(first, tuple) or not first or not isinstance(first[0], Value):
        return None
    message = f"{scene.layer} takes one tensor, but gets a tuple of {len(first)}"
    remedy = "take the first, as in out, _ = self.lstm(x); an nn.Sequential cannot do that between its layers"
    return Fault("E_CONSTRAINT", message, (Tensor(first[0]),), remedy)


def _unpacked_shape(scope: Scope, expected: int, scene: Scene) -> Fault | None:
    """Reading a shape is no operation, so this goes by the input, and only if nothing has been computed from it."""
    if scope.steps or len(scope.inputs) != 1 or len(scope.inputs[0].shape) == expected:
        return None
    [x] = scope.inputs
    message = f"forward unpacks {count(expected, 'value')} here, but its input {scene.shape(x)} has {_axes(x)}"
    return Fault("E_CONSTRAINT", message, (Tensor(x),), f"give the input {expected} axes, or change this line")


def _axes(x: Value) -> str:
    return count(len(x.shape), "axis", "axes")

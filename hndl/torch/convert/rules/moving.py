"""`view`, `permute` and the other functions that only rearrange a tensor, and those that only change its type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ....tracing.flow import Operation, Value
from ..steps import Axis, Dimension, Pattern, Several, Size, Unsayable, Wire
from ..traced_sizes import Read
from ..translator import Rule, Translator
from ..views import COPIES, View
from .operands import rest_of, tensor_of


def _permute(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    rank = len(x.shape)
    order = list(range(rank))
    if operation.name == "permute":
        order = [dim % rank for dim in rest_of(operation, "dims")]
    elif operation.name in ("t", "T"):
        order.reverse()
    elif operation.name in ("movedim", "moveaxis"):
        source, destination = operation.argument(1, "source"), operation.argument(2, "destination")
        order = _order_after_moving(rank, source, destination)
    else:
        first = operation.argument(1, "dim0", operation.kwargs.get("axis0", -2))
        second = operation.argument(2, "dim1", operation.kwargs.get("axis1", -1))
        order[first], order[second] = order[second], order[first]
    if not t.has_batch(x):
        order = [0, *(dim + 1 for dim in order)]
    t.give(t.moved(x).permuted(order), operation.result)


def _order_after_moving(rank: int, source: Any, destination: Any) -> list[int]:
    marked = torch.empty(tuple(range(2, rank + 2)), device="meta")  # each axis has a size that tells it apart
    return [size - 2 for size in marked.movedim(source, destination).shape]


def _flatten(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    if not x.shape:
        t.give(t.moved(x).with_new_axis(1), operation.result)
        return
    first = t.position(x, operation.argument(1, "start_dim", 0))
    last = t.position(x, operation.argument(2, "end_dim", -1))
    t.give(t.moved(x).merged(first, last), operation.result)


def _unsqueeze(t: Translator, operation: Operation) -> None:
    position = t.position(operation.result, operation.argument(1, "dim"))
    t.give(t.moved(tensor_of(operation)).with_new_axis(position), operation.result)


def _squeeze(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    dims = rest_of(operation, "dim", "axis") or range(len(x.shape))
    view = t.moved(x)
    for position in sorted({t.position(x, dim) for dim in dims if x.shape[dim] == 1}, reverse=True):
        view = view.without_axis(position)
    t.give(view, operation.result)


def _reshape(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    result = operation.result
    if result.dtype != x.dtype:
        raise Unsayable("reads a tensor's bits as another dtype")
    if t.has_batch(x) != t.has_batch(result):
        raise Unsayable("does other things at another batch size")
    view = t.moved(x)
    sizes = _written_sizes(t, operation, view)
    batch_axis = t.batch_axis(result)
    sizes[batch_axis] = None
    shape = t.shape(result)
    reshaped = view.reshaped(shape, sizes, batch_axis)
    if reshaped is None and view.is_moved:
        view = replace(View.of(t.wire(x), view.batch_axis), last_move=view.last_move)
        reshaped = view.reshaped(shape, sizes, batch_axis)
    t.give(reshaped or _reshaped_as_written(t, operation, sizes), result)


def _written_sizes(t: Translator, operation: Operation, view: View) -> list[Size | None]:
    """The size of each new axis as the code gave it, and `None` for its -1."""
    x = tensor_of(operation)
    result = operation.result
    sizes: list[Size | None]
    if operation.name.endswith("_as"):
        other = operation.inputs[1]
        sizes = [t.size_of(other, dim) or size for dim, size in enumerate(result.shape)]
    elif operation.name == "unflatten":
        position = t.position(x, operation.argument(1, "dim"))
        sizes = [view.size(axis) for axis in range(len(view.axes))]
        sizes[position : position + 1] = [
            None if size == -1 else t.size(size) for size in operation.argument(2, "sizes")
        ]
        return sizes
    else:
        sizes = [None if size == -1 else t.size(size) for size in rest_of(operation, "shape", "size")]
    return sizes if t.has_batch(result) else [None, *sizes]


def _reshaped_as_written(t: Translator, operation: Operation, sizes: list[Size | None]) -> Wire:
    x = tensor_of(operation)
    result = operation.result
    source_axis = t.batch_axis(x)
    target_axis = t.batch_axis(result)
    wire = t.wire(x)
    shape = t.shape_with_batch_first(result)
    is_folded = shape[0] != wire.shape[0]
    same_place = math.prod(t.shape(x)[:source_axis]) == math.prod(t.shape(result)[:target_axis])
    if not same_place or (is_folded and (source_axis or target_axis)):
        raise Unsayable(f"calls {operation.name} in a way that moves values between examples")
    written = [-1 if size is None else size for axis, size in enumerate(sizes) if axis != target_axis]
    dimensions = [wire.dimensions[0], *(_dimension_of(size) for size in written)]

    if shape[0] > wire.shape[0]:
        return _folded(t, wire, written, shape, dimensions)
    if is_folded:
        wire = _unfolded(t, wire, shape[0])
    if len(shape) == 2 and wire.rank > 2:
        return t.emit("flatten", [wire], shape=shape)
    if len(shape) == 1:
        return t.emit("squeeze", [wire], {"dim": Several(tuple(range(1, wire.rank)))}, shape=shape)
    if -1 not in written and _names_the_batch(operation, target_axis):
        written[_best_to_leave_out(written, shape[1:])] = -1
    return t.emit("reshape", [wire], {"shape": Several(tuple(written))}, shape=shape, dimensions=dimensions)


def _names_the_batch(operation: Operation, axis: int) -> bool:
    """Whether the code passes the batch size itself, so that the other sizes must use up an example exactly."""
    if operation.name not in ("view", "reshape"):
        return True
    given = rest_of(operation, "shape", "size")
    return len(given) != len(operation.result.shape) or isinstance(getattr(given[axis], "origin", None), Read)


def _best_to_leave_out(written: Sequence[Size], shape: Sequence[int]) -> int:
    return max(range(len(written)), key=lambda axis: (shape[axis] > 1, not isinstance(written[axis], int), axis))


def _dimension_of(size: Size) -> Dimension:
    return size.wire.dimensions[size.index] if isinstance(size, Axis) else Dimension()


def _folded(t: Translator, wire: Wire, written: list[Size], shape: Sequence[int], dimensions: list[Dimension]) -> Wire:
    parts, remainder = divmod(shape[0], wire.shape[0])
    if remainder:
        raise Unsayable("reshapes in a way that moves values between examples")
    first = parts if -1 in written else -1
    apart = t.emit("reshape", [wire], {"shape": Several((first, *written))}, shape=(wire.shape[0], parts, *shape[1:]))
    rest = tuple((name,) for name in range(2, apart.rank))
    pattern = Pattern(((0,), (1,), *rest), ((0, 1), *rest), (), _names(apart.rank))
    arguments = {"pattern": pattern, "sizes": Several(())}
    return t.emit("rearrange", [apart], arguments, shape=shape, dimensions=[Dimension("b"), *dimensions[1:]])


def _unfolded(t: Translator, wire: Wire, batch: int) -> Wire:
    parts, remainder = divmod(wire.shape[0], batch)
    if remainder:
        raise Unsayable("reshapes in a way that moves values between examples")
    rest = tuple((name,) for name in range(2, wire.rank + 1))
    pattern = Pattern(((0, 1), *rest), ((0,), (1,), *rest), (1,), _names(wire.rank + 1))
    arguments = {"pattern": pattern, "sizes": Several((parts,))}
    return t.emit("rearrange", [wire], arguments, shape=(batch, parts, *wire.shape[1:]))


def _names(count: int) -> tuple[str, ...]:
    return ("b", "part", *(f"n{number}" for number in range(1, count - 1)))


def _copy(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    result: Value = operation.result
    if result.dtype == x.dtype:
        t.give(t.view(x), result)
    else:
        t.give(t.cast(t.wire(x), result.dtype), result)


def _detach(t: Translator, operation: Operation) -> None:
    t.finish(operation, "detach", [t.wire(tensor_of(operation))])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("permute", "transpose", "swapaxes", "swapdims", "t", "T", "mT", "movedim", "moveaxis"), _permute),
    **dict.fromkeys(("view", "reshape", "view_as", "reshape_as", "unflatten"), _reshape),
    **dict.fromkeys((*COPIES, "long", "int", "bool", "double", "half", "bfloat16"), _copy),
    **dict.fromkeys(("detach", "data"), _detach),
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
}

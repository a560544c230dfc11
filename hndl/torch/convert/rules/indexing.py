"""Taking tensors apart and putting them together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import INDEX, Axis, Dimension, Several, Size, Slice, Unsayable, Wire, formula, number_of
from ..translator import Rule, Translator
from ..views import View
from .layers import embed
from .operands import follow_shape, rest_of, short_axis, tensor_of, weight_of

WHOLE = Slice()
_MOST_SLICES = 8


def _getitem(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    key = operation.args[1] if isinstance(operation.args[1], tuple) else (operation.args[1],)
    if any(isinstance(part, Value | list | tuple | bool) for part in key):
        if not _pick_positions(t, operation, key):
            _look_up(t, operation, key)
        return
    parts = index_parts(t, x, key)
    taken = [part for part in parts if part is not None]
    if any(part != WHOLE for part in taken):
        batch_axis = t.batch_axis(x)
        if taken[batch_axis] != WHOLE:
            raise Unsayable("picks examples out of the batch")
        place = [index for index, part in enumerate(parts) if part is not None][batch_axis]
        del parts[place]
        t.give(take(t, t.wire(x), [WHOLE, *parts], t.shape_with_batch_first(operation.result)), operation.result)
        return
    view = t.moved(x)
    for position, part in enumerate(parts):
        if part is None:
            view = view.with_new_axis(position)
    t.give(view, operation.result)


def index_parts(t: Translator, x: Value, key: Sequence[Any]) -> list[Any]:
    """An index with a part for each axis of the view, and `None` for each new one."""
    hidden = len(x.shape) - sum(part is not None and part is not ... for part in key)
    written = list(key) if ... in key else [*key, ...]
    start = written.index(...)
    written[start : start + 1] = [slice(None)] * hidden
    sizes = iter(x.shape)
    parts: list[Any] = [] if t.has_batch(x) else [WHOLE]
    for part in written:
        if part is None:
            parts.append(None)
        elif not isinstance(part, slice):
            next(sizes)
            parts.append(t.size(part))
        else:
            size = next(sizes)
            first, stop, step = (
                None if bound is None else t.size(bound) for bound in (part.start, part.stop, part.step)
            )
            takes_all = len(range(size)[Slice(first, stop, step).in_numbers()]) == size
            is_cut_to_size = t.runs.kind(x) != Kind.DATA and not isinstance(stop, int | None)
            counts_from_the_end = isinstance(first, int) and first < 0  # at a larger size it would cut
            if (
                takes_all
                and not is_cut_to_size
                and not counts_from_the_end
                and (not isinstance(stop, int) or _is_batch(t, x, parts))
            ):
                parts.append(WHOLE)
            else:
                parts.append(Slice(first or None, stop, None if step == 1 else step))
    return parts


def _is_batch(t: Translator, x: Value, earlier: Sequence[Any]) -> bool:
    return sum(part is not None for part in earlier) == t.batch_axis(x)


def take(t: Translator, wire: Wire, parts: Sequence[Any], shape: Sequence[int]) -> Wire:
    """`wire[parts]`, where there is a part for each axis."""
    dimensions = []
    own = iter(wire.dimensions)
    for part in parts:
        dimension = Dimension() if part is None else next(own)
        if part == WHOLE or part is None:
            dimensions.append(dimension)
        elif isinstance(part, Slice) and isinstance(part.stop, Axis) and not (part.start or part.step):
            dimensions.append(part.stop.wire.dimensions[part.stop.index])
        elif isinstance(part, Slice):
            dimensions.append(Dimension(dimension.letter))
    key = list(parts)
    leading = len(list(itertools.takewhile(lambda part: part == WHOLE, key)))
    if leading > 2 and key[-1] != WHOLE:
        key[:leading] = [...]
    while key[-1] == WHOLE:
        key.pop()
    return t.emit(INDEX, [wire], {"key": Several(tuple(key))}, shape=shape, dimensions=dimensions)


def on_one_axis(t: Translator, wire: Wire, axis: int, part: Any, shape: Sequence[int]) -> Wire:
    return take(t, wire, [part if each == axis else WHOLE for each in range(wire.rank)], shape)


def _pick_positions(t: Translator, operation: Operation, key: Sequence[Any]) -> bool:
    """`x[:, [2, 0, 1]]` is a few slices, joined. Whether the index is of that kind."""
    x = tensor_of(operation)
    picks = [(dim, part) for dim, part in enumerate(key) if not _takes_everything(part)]
    if len(picks) != 1 or t.runs.kind(x) != Kind.DATA:
        return False
    [(dim, positions)] = picks
    if isinstance(positions, Value) and t.runs.kind(positions) == Kind.FIXED and not t.has_batch(positions):
        positions = t.runs.table(positions).tolist()
    if not isinstance(positions, list | tuple) or not positions or any(type(each) is not int for each in positions):
        return False
    if any(part is ... for part in key[:dim]):
        dim -= len(key)
    spans: list[range] = []
    for position in (each % x.shape[dim] for each in positions):
        start = spans.pop().start if spans and spans[-1].stop == position else position
        spans.append(range(start, position + 1))
    if len(spans) > _MOST_SLICES:
        return False

    wire = t.wire(x)
    axis = t.axis(x, dim, operation)
    pieces = [
        on_one_axis(t, wire, axis, Slice(span.start or None, span.stop), with_sizes(wire.shape, {axis: len(span)}))
        for span in spans
    ]
    if len(pieces) == 1:
        t.give(pieces[0], operation.result)
    else:
        _concatenate(t, operation, pieces, axis)
    return True


def _takes_everything(part: Any) -> bool:
    return part is ... or (isinstance(part, slice) and part == slice(None))


def _look_up(t: Translator, operation: Operation, key: Sequence[Any]) -> None:
    """`table[ids]` or `table[:, ids]`, where the table is a parameter, is an embedding."""
    table = tensor_of(operation)
    weight = weight_of(table)
    picks = [(dim, part) for dim, part in enumerate(key) if not (isinstance(part, slice) and part == slice(None))]
    dim, ids = picks[0]
    is_lookup = len(picks) == 1 and isinstance(ids, Value) and ids.dtype != torch.bool and len(table.shape) == 2
    if weight is None or not is_lookup:
        raise Unsayable("indexes with a tensor or a list")
    if dim == 0:
        t.give(embed(t, ids, table.shape, weight), operation.result)
        return
    wire = embed(t, ids, table.shape[::-1], weight._replace(transposed=not weight.transposed))
    view = View.of(wire, t.batch_axis(ids))
    order = list(range(wire.rank - 1))
    order.insert(0 if t.has_batch(ids) else 1, wire.rank - 1)
    t.give(view.permuted(order), operation.result)


def _index_select(t: Translator, operation: Operation) -> None:
    dim = operation.argument(1, "dim") % len(tensor_of(operation).shape)
    key = [*[slice(None)] * dim, operation.argument(2, "index")]
    if not _pick_positions(t, operation, key):
        _look_up(t, operation, key)


def _select(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    dim = operation.argument(1, "dim")
    part: Any = t.size(operation.argument(2, "index" if operation.name == "select" else "start"))
    if operation.name == "narrow":
        first = number_of(part) % x.shape[dim] if number_of(part) < 0 else part
        part = Slice(first or None, formula("+", first, t.size(operation.argument(3, "length"))))
    shape = t.shape_with_batch_first(operation.result)
    t.give(on_one_axis(t, t.wire(x), t.axis(x, dim, operation), part, shape), operation.result)


def _unbind(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    wire = t.wire(x)
    axis = t.axis(x, operation.argument(1, "dim", 0), operation)
    for position, result in enumerate(operation.outputs):
        t.give(on_one_axis(t, wire, axis, position, t.shape_with_batch_first(result)), result)


def _split(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    results = operation.outputs
    if len(results) == 1:
        t.give(t.view(x), results[0])
        return
    dim = operation.argument(2, "dim", 0)
    wire = t.wire(x)
    axis = t.axis(x, dim, operation)
    shapes = [t.shape_with_batch_first(result) for result in results]
    if len(set(shapes)) == 1:
        step = t.add_step("chunk", [wire], {"chunks": len(results), "dim": short_axis(wire, axis)})
        dimensions = list(wire.dimensions)
        dimensions[axis] = Dimension(dimensions[axis].letter)
        for result in results:
            t.give(t.add_output(step, shapes[0], wire.dtype, dimensions), result)
        return
    written = operation.args[1] if len(operation.args) > 1 and operation.name != "tensor_split" else None
    lengths = written if isinstance(written, tuple | list) else [shape[axis] for shape in shapes]
    start: Size = 0
    for result, shape, length in zip(results, shapes, lengths):
        stop = formula("+", start, t.size(length))
        part = Slice(start or None, None if result is results[-1] else stop)
        t.give(on_one_axis(t, wire, axis, part, shape), result)
        start = stop


def _join(t: Translator, operation: Operation) -> None:
    result = operation.result
    tensors = [value for value in operation.inputs if 0 not in value.shape]
    dim = operation.argument(1, "dim", operation.kwargs.get("axis", 0))
    axis = t.axis(result, dim, operation)
    if operation.name != "stack" and len(tensors) == 1:
        t.give(t.view(tensors[0]), result)
        return
    wires: dict[Value, Wire] = {}
    for value in sorted(tensors, key=lambda value: -t.runs.kind(value)):
        wire = t.wire(value)
        if wires and operation.name != "stack":
            follow_shape(wire, next(iter(wires.values())), skipped=[axis])
        wires[value] = t.cast(wire, result.dtype)
    inputs = [wires[value] for value in tensors]
    if operation.name == "stack":
        dimensions = list(inputs[0].dimensions)
        dimensions.insert(axis, Dimension())
        t.finish(operation, "stack", inputs, {"dim": axis}, dimensions=dimensions)
    else:
        _concatenate(t, operation, inputs, axis)


def _concatenate(t: Translator, operation: Operation, inputs: Sequence[Wire], axis: int) -> None:
    letter = inputs[-1].dimensions[axis].letter
    t.finish(operation, "concat", inputs, {"axis": short_axis(inputs[0], axis)}, sets={axis: letter})


def with_sizes(shape: Sequence[int], sizes: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(shape))


def _repeat(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    result = operation.result
    wire = t.aligned(x, result)
    shape = t.shape_with_batch_first(result)
    if wire.shape[0] != shape[0]:
        raise Unsayable("repeats the examples of a batch")
    written = _repeats_as_written(t, operation)
    counts = [
        1 if old == new else written.get(axis, new // old) for axis, (old, new) in enumerate(zip(wire.shape, shape))
    ]
    if wire.shape == shape:
        t.give(wire, result)
        return
    dimensions = [
        count.wire.dimensions[count.index]
        if isinstance(count, Axis) and old == 1
        else own
        if count == 1
        else Dimension()
        for count, old, own in zip(counts, wire.shape, wire.dimensions)
    ]
    t.finish(operation, "repeat", [wire], {"repeats": Several(tuple(counts[1:]))}, dimensions=dimensions)


def _repeats_as_written(t: Translator, operation: Operation) -> dict[int, Size]:
    """By axis of the wire. For an axis of size 1, which is all that `expand` changes, a size is a count too."""
    result = operation.result
    dims = [dim for dim in range(-len(result.shape), 0) if t.position(result, dim) != t.batch_axis(result)]
    if operation.name == "expand_as":
        sizes = {dim: t.size_of(operation.inputs[1], dim % len(result.shape)) for dim in dims}
    else:
        given = rest_of(operation, "size", "repeats", "dims")
        sizes = {dim: t.size(given[dim]) for dim in dims if -dim <= len(given)}
    return {t.axis(result, dim, operation): size for dim, size in sizes.items() if size is not None}


def _repeat_interleave(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    count = operation.argument(1, "repeats")
    dim = operation.argument(2, "dim")
    if dim is None or not isinstance(count, int):
        raise Unsayable("calls repeat_interleave in a form that no operator has")
    t.give(interleaved(t, t.wire(x), t.axis(x, dim, operation), t.size(count)), operation.result)


def interleaved(t: Translator, wire: Wire, axis: int, count: Size) -> Wire:
    """Each position of an axis, `count` times in a row."""
    spaced = t.materialize(View.of(wire, 0).with_new_axis(axis + 1))
    counts = [count if each == axis + 1 else 1 for each in range(1, spaced.rank)]
    shape = with_sizes(spaced.shape, {axis + 1: number_of(count)})
    repeated = t.emit("repeat", [spaced], {"repeats": Several(tuple(counts))}, shape=shape)
    return t.materialize(View.of(repeated, 0).merged(axis, axis + 1))


def _roll(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    shifts = operation.argument(1, "shifts")
    dims = operation.argument(2, "dims", ())
    axes = tuple(t.axis(x, dim, operation) for dim in ([dims] if isinstance(dims, int) else dims))
    if not axes:
        raise Unsayable("calls roll along the batch")
    amounts = tuple(int(shift) for shift in ([shifts] if isinstance(shifts, int) else shifts))
    t.finish(operation, "roll", [t.wire(x)], {"shifts": amounts, "dims": axes})


def _flip(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    axes = tuple(t.axis(x, dim, operation) for dim in rest_of(operation, "dims"))
    t.finish(operation, "flip", [t.wire(x)], {"dims": Several(axes)})


RULES: dict[str, Rule] = {
    **dict.fromkeys(("select", "narrow"), _select),
    **dict.fromkeys(("chunk", "split", "split_with_sizes", "tensor_split"), _split),
    **dict.fromkeys(("cat", "concat", "concatenate", "stack"), _join),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to", "repeat", "tile"), _repeat),
    "getitem": _getitem,
    "index_select": _index_select,
    "unbind": _unbind,
    "repeat_interleave": _repeat_interleave,
    "roll": _roll,
    "flip": _flip,
}

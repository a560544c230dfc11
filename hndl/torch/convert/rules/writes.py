"""Writes into a part of a tensor. `x[:, a:b] = y` is `x` put together again around `y`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from ....tracing.flow import Operation
from ..steps import Several, Slice, Unsayable, Wire, number_of
from ..translator import WRITTEN_THROUGH, Rule, Translator
from .indexing import WHOLE, index_parts, on_one_axis, with_sizes
from .operands import follow_shape, short_axis

_REASON = "writes into a part of a tensor"


def _setitem(t: Translator, operation: Operation) -> None:
    x, key, new = operation.args
    key = key if isinstance(key, tuple) else (key,)
    if x.before_write and x.producer.result is new:  # `x[:, a:b] += y` writes to the part, and then assigns it
        x = x.before_write
    if not all(part is ... or (isinstance(part, slice) and part.step in (None, 1)) for part in key):
        raise Unsayable(_REASON)
    cuts = {axis: part for axis, part in enumerate(index_parts(t, x, key)) if part != WHOLE}
    if t.batch_axis(x) or 0 in cuts:
        raise Unsayable(_REASON)

    wire = t.wire(x)
    shape = with_sizes(wire.shape, {axis: len(_span(wire, axis, part)) for axis, part in cuts.items()})
    if (number := t.number(new)) is None:
        middle = t.wire(new)
    else:
        arguments = {"shape": Several(shape[1:]), "value": float(number_of(number))}
        middle = t.emit("constant", [wire], arguments, shape=shape, dtype=torch.float32)
        follow_shape(middle, wire, skipped=cuts)
    if middle.shape != shape:
        raise Unsayable(_REASON)
    t.give(_replaced(t, wire, list(cuts.items()), t.cast(middle, wire.dtype)), operation.result)


def _span(wire: Wire, axis: int, part: Slice) -> range:
    return range(wire.shape[axis])[part.in_numbers()]


def _replaced(t: Translator, wire: Wire, cuts: Sequence[tuple[int, Slice]], new: Wire) -> Wire:
    """The wire with `new` in the place that the cuts mark out, one axis at a time."""
    if not cuts:
        return new
    (axis, part), *others = cuts
    span = _span(wire, axis, part)

    def piece(bounds: Slice, length: int) -> Wire:
        return on_one_axis(t, wire, axis, bounds, with_sizes(wire.shape, {axis: length}))

    pieces = [_replaced(t, piece(part, len(span)), others, new)]
    if span.start:
        pieces.insert(0, piece(Slice(None, part.start), span.start))
    if after := wire.shape[axis] - span.stop:
        pieces.append(piece(Slice(part.stop), after))
    if len(pieces) == 1:
        return pieces[0]
    letter = wire.dimensions[axis].letter
    return t.emit("concat", pieces, {"axis": short_axis(wire, axis)}, shape=wire.shape, sets={axis: letter})


def _written_through(t: Translator, operation: Operation) -> None:
    """A tensor after `x[:, a:b].zero_()` or the like, which is `x[:, a:b] = ...` by another way."""
    result = operation.result
    write = result.producer
    part = write.inputs[0].producer
    if part is None or part.name != "getitem" or part.inputs[0] is not result.before_write:
        raise Unsayable(_REASON, write.scope)
    new = {"zero": 0, "fill": write.argument(1, "value")}.get(write.name, write.result)
    _setitem(t, replace(operation, args=(result.before_write, part.args[1], new)))


RULES: dict[str, Rule] = {"setitem": _setitem, WRITTEN_THROUGH: _written_through}

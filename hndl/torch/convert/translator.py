"""Follow the recorded operations, and keep track of which wire of the config holds each tensor."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...tracing.flow import Operation, Scope, Value
from .emitter import Emitter
from .held_tensors import hold
from .observing import Kind, operands_of
from .runs import Runs
from .steps import (
    UNSAID,
    Dimension,
    Failure,
    Formula,
    Several,
    Size,
    Traced,
    Unsayable,
    Wire,
    common_scope,
    formula,
)
from .subject import LARGE_BATCH, Subject, is_uniform
from .traced_sizes import Read, TracedSize, plain, reads_in
from .views import COPIES, VIEWS, View

Rule = Callable[["Translator", Operation], None]

WRITTEN_THROUGH = "written through"
"""The name of the rule for a tensor that was changed by a write to a view of it."""


class _Blocked(Exception):
    """An operand comes from an operation that has failed. Only that one is to blame."""


class Translator(Emitter):
    """Rules call it to get their operands as wires, to add steps, and to say which wire holds their result.

    Operations on data are translated in order. Those on parameters alone wait until one on data needs the result,
    because a config gives every tensor a batch axis, and only then is its size known. They get that axis in front of
    their own; the methods here count it in whenever they speak of axes.
    """

    def __init__(self, subject: Subject, runs: Runs, rules: Mapping[str, Rule]) -> None:
        super().__init__(runs.large.flow.root, subject.dtype)
        self.subject = subject
        self.runs = runs
        self.anchor: Wire | None = None
        """The tensor that `parameter`, `constant` and `buffer` take their batch size from."""
        self.from_kept_modules: set[Value] = set()
        """Results whose gradients are the kept module's own affair, as with an autograd function."""
        self._anchors: Sequence[Value] = ()
        self._rules = rules
        self._views: dict[object, View] = {}
        self._unplaced: dict[Value, Wire] = {}
        """The results of failed operations that have no place in a config, since no one axis is their batch."""
        self._unwritten: dict[Wire, Value] = {}
        """Parameters and fixed tensors. Their step waits until it is known in what shape they are needed."""
        self._written: dict[tuple[Value, int], Wire] = {}
        self._detached: dict[View, View] = {}
        self._current: Operation | None = None
        self._homes = _homes(runs.large.flow.operations)

    # ---- Going through the run

    def add_input(self, value: Value, name: str, letters: Sequence[str]) -> Wire:
        wire = Wire(value.shape, value.dtype, tuple(map(Dimension, letters)), name=name)
        self._views[value] = View.of(wire, 0)
        return wire

    def translate(self, operation: Operation) -> None:
        """Translate an operation on data. If it has no translation, a stand-in lets the rest go on."""
        self._current = operation
        with self.attempt(operation.scope, operation.index, operands_of(operation), operation.outputs, operation):
            self._apply_rule(operation)
        self._current = None

    @contextlib.contextmanager
    def attempt(
        self,
        scope: Scope,
        position: int,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        operation: Operation | None = None,
    ) -> Iterator[None]:
        """Steps that are added inside belong to `scope`."""
        self.scope = scope
        self.position_in_run = position
        self.anchor = None
        data = [value for value in inputs if self.runs.kind(value) == Kind.DATA]
        self._anchors = data
        try:
            yield
        except _Blocked:
            self._stand_in(data, outputs, failure=None)
        except Unsayable as unsayable:
            culprit = common_scope(scope, unsayable.involving or scope)
            self._stand_in(data, outputs, Failure(culprit, str(unsayable), operation))

    def _apply_rule(self, operation: Operation) -> None:
        rule = self._rules.get(operation.name)
        if rule is None:
            raise Unsayable(f"calls {operation.name}, which has no operator")
        if "out" in operation.kwargs and operation.kwargs["out"] is not None:
            raise Unsayable(f"calls {operation.name} with out=")
        rule(self, operation)

    def _stand_in(self, inputs: Sequence[Value], outputs: Sequence[Value], failure: Failure | None) -> None:
        wires = [self._views[value].wire for value in inputs if value in self._views]
        wires += [self._unplaced[value] for value in inputs if value in self._unplaced]
        step = self.add_step(UNSAID, wires, {})
        step.failure = failure
        for value in outputs:
            try:
                self.give(self.add_output(step, self.shape_with_batch_first(value), value.dtype), value)
            except Unsayable:
                self._unplaced[value] = self.add_output(step, (), value.dtype)

    # ---- Operands

    def has_batch(self, value: Value) -> bool:
        has_batch = self.runs.batch_axis(value) is not None
        if not has_batch and self.runs.kind(value) == Kind.DATA:
            raise Unsayable("combines the examples of a batch with each other")
        return has_batch

    def batch_axis(self, value: Value) -> int:
        return self.runs.batch_axis(value) or 0 if self.has_batch(value) else 0

    def shape(self, value: Value) -> tuple[int, ...]:
        return value.shape if self.has_batch(value) else (self.anchor_wire().shape[0], *value.shape)

    def shape_with_batch_first(self, value: Value) -> tuple[int, ...]:
        shape = list(self.shape(value))
        return (shape.pop(self.batch_axis(value)), *shape)

    def position(self, value: Value, dim: int) -> int:
        """PyTorch's `dim` as an axis of the value's view."""
        return plain(dim) % max(len(value.shape), 1) + (0 if self.has_batch(value) else 1)

    def axis(self, value: Value, dim: int, operation: Operation) -> int:
        """PyTorch's `dim` as an axis of the value's wire, which must not be the batch."""
        position = self.position(value, dim)
        batch_axis = self.batch_axis(value)
        if position == batch_axis:
            raise Unsayable(f"calls {operation.name} along the batch")
        return position + 1 if position < batch_axis else position

    def anchor_wire(self) -> Wire:
        if self.anchor is None:
            if not self._anchors:
                raise Unsayable("gives a result that does not depend on its input")
            self.anchor = self.wire(self._anchors[0])
        return self.anchor

    def view(self, value: Value) -> View:
        view = self._view(value)
        wants_gradient = self._current is None or self._current.grad_enabled
        has_none = value.producer and not value.producer.grad_enabled and value not in self.from_kept_modules
        if has_none and wants_gradient and self.runs.kind(value):
            if view not in self._detached:
                detached = self.emit("detach", [self.materialize(view)])
                self._detached[view] = View.of(detached, view.batch_axis)
            return self._detached[view]
        return view

    def _view(self, value: Value) -> View:
        key = self._key(value)
        if key in self._views:
            return self._views[key]
        if value in self._unplaced:
            raise _Blocked
        kind = self.runs.kind(value)
        producer = value.producer
        if kind == Kind.FIXED and not self._is_cut_to_size(value):
            return self._state_view(value)
        if value.source == "parameter":
            return self._state_view(value)
        if producer is None:
            raise Unsayable("uses a parameter that belongs to no module")
        if kind == Kind.RANDOM:
            raise Unsayable("draws random numbers in a way that no operator does", producer.scope)
        if value.before_write:
            self._apply_rule(replace(producer, name=WRITTEN_THROUGH, result=value))
        elif kind != Kind.DATA:
            self._apply_rule(producer)
        if key not in self._views:
            raise Unsayable(f"uses a result of {producer.name} that a config cannot get", producer.scope)
        return self._views[key]

    def _key(self, value: Value) -> object:
        return value if self.runs.kind(value) == Kind.DATA else (value, self.anchor_wire().shape[0])

    def _is_cut_to_size(self, value: Value) -> bool:
        """Whether it is like `table[:, :T]`. The config then holds the whole table, so that `T` can change."""
        producer = value.producer
        if producer is None or producer.name != "getitem" or producer.inputs[0].source != "buffer":
            return False
        key = producer.args[1] if isinstance(producer.args[1], tuple) else (producer.args[1],)
        return any(isinstance(part, slice) and isinstance(part.stop, TracedSize) for part in key)

    def _state_view(self, value: Value) -> View:
        shape = self.shape_with_batch_first(value)
        if value.source != "parameter" and self.has_batch(value) and self.runs.rows_per_example(value) > 1:
            return self._folded_table(value)
        if shape[0] != self.anchor_wire().shape[0]:
            raise Unsayable("repeats a fixed tensor for parts of each example")
        wire = self._written.get((value, shape[0]))
        if wire is None:
            wire = Wire(shape, value.dtype, tuple(Dimension() for _ in shape))
            self._unwritten[wire] = value
            return View.of(wire, self.batch_axis(value))
        if wire.shape != shape:
            wire = self.emit("reshape", [wire], {"shape": Several(shape[1:] or (-1,))}, shape=shape)
        return View.of(wire, 0)

    def _folded_table(self, value: Value) -> View:
        """A table with a row for each window of an example, where the windows are folded into the batch."""
        shape = (LARGE_BATCH, *self.runs.table(value).shape)
        if self.batch_axis(value) or shape[0] * shape[1] != value.shape[0]:
            raise Unsayable("repeats a fixed tensor for parts of each example")
        return View.of(self.materialize(View.of(self._write_state(value, shape), 0).merged(0, 1)), 0)

    def wire(self, value: Value) -> Wire:
        """The value, with its batch first."""
        view = self.view(value)
        wire = self.materialize(view)
        if view is self._views.get(self._key(value)) and view.wire not in self._unwritten:
            self.give(wire, value)
        return wire

    def image(self, value: Value, operation: Operation) -> Wire:
        """For a layer that takes its first axis for the batch."""
        if not self.has_batch(value) or self.batch_axis(value):
            raise Unsayable(f"calls {operation.name} on a tensor whose first axis is not the batch")
        return self.wire(value)

    def materialize(self, view: View) -> Wire:
        """Write the step that a view has put off."""
        shape = tuple(view.shape[axis] for axis in _batch_first_order(view))
        if view.wire in self._unwritten:
            if view.keeps_order:
                return self._write_state(self._unwritten[view.wire], shape)
            view = replace(view, wire=self._write_state(self._unwritten[view.wire], view.wire.shape))
        if not view.is_moved:
            return view.wire
        op, arguments = view.call()
        wire = self.emit(op, [view.wire], arguments, shape=shape, dimensions=view.dimensions())
        move = view.last_move
        if move is not None and wire.step:
            wire.step.scope = self._homes[move.scope]
            wire.step.order = (move.index, wire.step.order[1])
        return wire

    def _write_state(self, value: Value, shape: tuple[int, ...]) -> Wire:
        wire = hold(self, self.runs, value, shape, self.anchor_wire())
        if value.source == "parameter":
            self._written[value, shape[0]] = wire
        return wire

    def moved(self, value: Value) -> View:
        """The value's view, for the present operation to move further."""
        view = self.view(value)
        current = self._current if self.runs.kind(value) == Kind.DATA else None
        earlier = view.last_move
        if (
            view.is_moved
            and earlier
            and (current is None or self._homes[earlier.scope] is not self._homes[current.scope])
        ):
            view = View.of(self.wire(value), view.batch_axis)  # a move stays in the block that made it
        return replace(view, last_move=current)

    def aligned(self, value: Value, result: Value) -> Wire:
        """An operand with the axes that broadcasting gives it on the way to `result`."""
        rank = len(self.shape(result))
        if self.has_batch(value) and len(value.shape) == rank:
            view = None
        else:
            view = self.moved(value)
            while len(view.axes) < rank + int(self.has_batch(result) and not self.has_batch(value)):
                view = view.with_new_axis(0 if self.has_batch(value) else 1)
            if self.has_batch(result) and not self.has_batch(value):
                view = self.with_batch_at(view, self.batch_axis(result))
        batch_axis = self.batch_axis(value) if view is None else view.batch_axis
        if batch_axis != self.batch_axis(result):
            raise Unsayable("combines the examples of a batch with each other")
        return self.wire(value) if view is None else self.materialize(view)

    def with_batch_at(self, view: View, dim: int) -> View:
        """For a tensor with no batch of its own: let the batch stand for its axis `dim`, which has size 1."""
        if view.shape[dim + 1] != 1:
            raise Unsayable("does other things at another batch size")
        view = view.without_axis(dim + 1)
        order = list(range(1, len(view.axes)))
        order.insert(dim, 0)
        return view.permuted(order)

    def number(self, operand: Any) -> Any:
        """The operand as a plain number or a `Size`, if it is one. Otherwise `None`."""
        if isinstance(operand, TracedSize):
            return self.size(operand)
        if isinstance(operand, bool | int):
            return int(operand)
        if isinstance(operand, float):
            return self.finite(float(operand))
        if isinstance(operand, Value) and self.runs.kind(operand) == Kind.FIXED:
            table = self.runs.table(operand)
            if is_uniform(table):
                return self.number(table.flatten()[0].item())
        return None

    def size(self, number: Any) -> Size:
        """An integer argument, as the module's code calculated it if the config can do likewise."""
        if isinstance(number, Value):
            number = self.number(number)
        if not isinstance(number, int) and hasattr(number, "__index__"):
            number = number.__index__()
        if not isinstance(number, int):
            raise Unsayable("uses a size that is not a plain number")
        if not isinstance(number, TracedSize):
            return number
        reads = reads_in(number.origin)
        if isinstance(number.origin, Formula) and any(read.has_escaped for read in reads):
            return plain(number)
        sizes = {read: self._size_read(read) for read in reads}
        return plain(number) if None in sizes.values() else _worked_in(number.origin, sizes)

    def _size_read(self, read: Read) -> Size | None:
        if read.run is not self.runs.large.token:
            return None
        return self.size_of(self.runs.large.measured[read.position], read.axis)

    def size_of(self, value: Value, dim: int) -> Size | None:
        """The size of an axis of some data, unless it is the batch or the config has no such tensor."""
        view = self._views.get(value)
        if view is None or dim == view.batch_axis or (view.wire.step and view.wire.step.op == UNSAID):
            return None
        return view.size(dim)

    # ---- Results

    def finish(
        self,
        operation: Operation,
        op: str,
        inputs: Sequence[Wire],
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Wire:
        """`emit` the step that gives the operation's first result."""
        result = operation.outputs[0]
        wire = self.emit(
            op, inputs, arguments, shape=self.shape_with_batch_first(result), dtype=result.dtype, **options
        )
        self.give(wire, result)
        return wire

    def give(self, holder: Wire | View, value: Value) -> None:
        """Say what holds a value. A wire has the value's axes in their order, but with the batch first."""
        if isinstance(holder, Wire):
            if holder.shape != self.shape_with_batch_first(value):
                raise Unsayable(
                    f"calls {value.producer.name if value.producer else 'a layer'} in a form that no operator has"
                )
            if value in self.runs.large.samples:
                holder.traced = holder.traced or Traced(value, self.runs.batch_axis(value))
            holder = View.of(holder, self.batch_axis(value))
        self._views[self._key(value)] = holder


def _worked_in(origin: Any, sizes: Mapping[Read, Any]) -> Size:
    if isinstance(origin, Formula):
        return formula(origin.sign, _worked_in(origin.left, sizes), _worked_in(origin.right, sizes))
    return sizes[origin] if isinstance(origin, Read) else origin


def _batch_first_order(view: View) -> list[int]:
    return [view.batch_axis, *(axis for axis in range(len(view.axes)) if axis != view.batch_axis)]


def _homes(operations: Sequence[Operation]) -> dict[Scope, Scope]:
    """For each call, the innermost one around it that does more than move axes, as `nn.Flatten` does not."""
    working = {
        scope
        for operation in operations
        if operation.name not in (*VIEWS, *COPIES) and "dropout" not in operation.name
        for scope in operation.scope.lineage()
    }
    scopes = {operation.scope for operation in operations}
    return {scope: next(outer for outer in scope.lineage() if outer in working or not outer.parent) for scope in scopes}

"""The three recorded runs, with each tensor of the translated one matched to its like in the other two."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import torch

from ...errors import HNDLError
from ...text import shorten
from ...tracing.flow import Operation, Scope, Value
from .observing import Kind, Run, observe
from .steps import Unsayable
from .subject import LARGE_BATCH, SMALL_BATCH, Subject


class Runs:
    def __init__(self, subject: Subject) -> None:
        # One copy makes all three, so that the eval run uses the statistics that training has left.
        module = subject.copy()
        self.small = observe(module, subject.inputs(SMALL_BATCH), SMALL_BATCH, is_training=True)
        _check_ran(self.small)
        self.large = observe(module, subject.inputs(LARGE_BATCH), LARGE_BATCH, is_training=True, traces_sizes=True)
        _check_ran(self.large)
        self.eval = observe(module, subject.inputs(SMALL_BATCH), SMALL_BATCH, is_training=False)
        _check_ran(self.eval)

        self.training_only = len(self.large.flow.root.outputs) - len(self.eval.flow.root.outputs)
        """How many results are left out because eval mode does not give them, such as those of auxiliary heads."""
        if self.training_only:
            _keep_the_results_of(self.eval, self.small)
            _keep_the_results_of(self.eval, self.large)

        self.scopes_in_small = _matched_scopes(self.large, self.small)
        self.scopes_in_eval = _matched_scopes(self.large, self.eval)
        self.operations_in_small: dict[Operation, Operation] = {}
        self.in_small: dict[Value, Value] = dict(zip(self.large.flow.root.inputs, self.small.flow.root.inputs))
        self.in_eval: dict[Value, Value] = {}
        for scope, other in self.scopes_in_small.items():
            self._match_operations(scope, other)
            self.in_small.update(_matched_outputs(scope, other))
        for scope, other in self.scopes_in_eval.items():
            self.in_eval.update(_matched_outputs(scope, other))
        self._match_buffers()

    def _match_buffers(self) -> None:
        """One that is only sliced, as in `table[:T]`, is the operand of no operation on data."""
        theirs = {value.name: value for value in self.small.kinds if value.source == "buffer"}
        for value in self.large.kinds:
            if value.source == "buffer" and value.name in theirs:
                self.in_small.setdefault(value, theirs[value.name])

    def _match_operations(self, scope: Scope, other: Scope) -> None:
        # Those on fixed values may differ: the first run fills caches.
        ours = list(varying_operations(scope, self.large))
        theirs = list(varying_operations(other, self.small))
        if [operation.name for operation in ours] != [operation.name for operation in theirs]:
            return
        for operation, like in zip(ours, theirs):
            self.operations_in_small[operation] = like
            if len(operation.inputs) == len(like.inputs):
                for value, its_like in zip(operation.inputs, like.inputs):
                    self.in_small.setdefault(value, its_like)
            if len(operation.outputs) == len(like.outputs):
                self.in_small.update(zip(operation.outputs, like.outputs))

    def kind(self, value: Value) -> Kind:
        return self.large.kinds[value]

    def batch_axis(self, value: Value) -> int | None:
        """The axis that grows with the batch, or `None` if none does."""
        like = self.in_small.get(value)
        if like is None or len(like.shape) != len(value.shape):
            raise Unsayable("does other things at another batch size")
        axes = [axis for axis, size in enumerate(value.shape) if size != like.shape[axis]]
        if not axes:
            return None
        if len(axes) > 1 or value.shape[axes[0]] * SMALL_BATCH != like.shape[axes[0]] * LARGE_BATCH:
            raise Unsayable("combines the examples of a batch with each other")
        return axes[0]

    def table(self, value: Value) -> torch.Tensor:
        """The contents of a fixed value. If it has a batch axis, that is cut down to the rows that repeat."""
        table = self.large.tables.get(value)
        axis = self.batch_axis(value)
        earlier = self.small.tables.get(self.in_small[value])
        if table is None or earlier is None:
            raise Unsayable("uses a kind of tensor that a config cannot hold")
        lengths = [None] if axis is None else [1, table.shape[axis] // LARGE_BATCH]
        for length in lengths:
            rows = table if axis is None or length is None else table.narrow(axis, 0, length)
            if all(_repeats(rows, other) for other in (table, earlier)):
                return rows
        name = f"{value.name.rpartition('.')[2]}," if value.name else "a tensor"
        raise Unsayable(f"uses {name} whose values change from one call or example to the next")

    def rows_per_example(self, value: Value) -> int:
        """Of a fixed value with a batch axis."""
        return self.table(value).shape[self.batch_axis(value) or 0]


def _keep_the_results_of(evaluation: Run, training: Run) -> None:
    """Let the training run return what the other does: the results of the same operations, arranged likewise."""

    def origin(value: Value) -> object:
        return value.producer and (value.producer.scope.path, value.producer.name, value.producer.place)

    def like(result: Any) -> Any:
        if isinstance(result, dict):
            return {key: like(item) for key, item in result.items()}
        if isinstance(result, tuple | list):
            return tuple(map(like, result))
        if not isinstance(result, Value):
            return result
        matches = {value for value in training.flow.root.outputs if origin(value) == origin(result)}
        if len(matches) != 1:
            message = f"{type(training.flow.root.module).__name__} returns other tensors in training than in eval mode"
            raise HNDLError("E_CONVERSION", message, help="wrap it in a module that returns the same in both modes")
        return matches.pop()

    training.flow.root.result = like(evaluation.flow.root.result)


def _repeats(rows: torch.Tensor, whole: torch.Tensor) -> bool:
    repeated = rows.tile([large // max(small, 1) for small, large in zip(rows.shape, whole.shape)])
    return repeated.shape == whole.shape and torch.allclose(repeated, whole, rtol=0, atol=0, equal_nan=True)


def varying_operations(scope: Scope, run: Run) -> Iterator[Operation]:
    """A call's own operations, except those that take and give only fixed values."""
    for step in scope.steps:
        if isinstance(step, Operation) and any(run.kinds[value] for value in step.outputs or step.inputs):
            yield step


def _matched_scopes(ours: Run, theirs: Run) -> dict[Scope, Scope]:
    """The n-th call of a module in one run goes with its n-th call in the other."""
    calls: dict[str, collections.deque[Scope]] = collections.defaultdict(collections.deque)
    for scope in theirs.flow.scopes:
        calls[scope.path].append(scope)
    return {scope: calls[scope.path].popleft() for scope in ours.flow.scopes if calls[scope.path]}


def _matched_outputs(scope: Scope, other: Scope) -> Iterator[tuple[Value, Value]]:
    if len(scope.outputs) == len(other.outputs):
        yield from zip(scope.outputs, other.outputs)


def _check_ran(run: Run) -> None:
    error = run.flow.error
    if error is None:
        return
    mode = "training" if run.is_training else "eval"
    said = shorten(str(error).strip().partition("\n")[0], 300)
    name = type(run.flow.root.module).__name__
    message = f"{name} fails in {mode} mode on a batch of {run.batch}, with {type(error).__name__}: {said}"
    notes = []
    operation = run.flow.failed_operation
    if operation and operation.place:
        notes.append(f"in {operation.scope.path or name}, {operation.place.file}, line {operation.place.line}")
    remedy = "it must run in both modes, on any batch size, with the batch first in each input"
    raise HNDLError("E_CONVERSION", message, notes=tuple(notes), help=remedy) from error

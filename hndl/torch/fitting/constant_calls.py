"""Find the module calls whose result for an example never changes in training: a frozen, deterministic trunk.

One run of a copy is recorded. A tensor *varies* if a trainable parameter, a random draw or changing state went into
it. A call with no such tensor can be skipped, and only those of its results that something else needs must be stored.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from ...tracing.flow import Operation, Scope, Value
from ...tracing.flow_recorder import FlowRecorder
from ...tracing.functions import FunctionCall
from ..convert.draws import FixedDraws, foreign_random_state, repeatable


class ConstantCall(NamedTuple):
    path: str
    ordinal: int
    """Which of that module's calls in one pass it is, apart from those inside another constant call."""
    stored: tuple[bool, ...]
    """For each tensor that it returns, whether its values are needed."""
    is_read: bool
    """Whether an operation outside the skipped calls takes one of the others, although nothing comes of that."""


def constant_calls(copy: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], batch: int) -> list[ConstantCall]:
    """The outermost such calls, in order. The copy is run once."""
    with repeatable() as draws, torch.no_grad():
        before = (foreign_random_state(), _settings(copy))
        watcher = _Watcher(copy, draws)
        flow = watcher.run(args, kwargs)
        if flow.error or before != (foreign_random_state(), _settings(copy)):
            return []
    return _Search(watcher, batch).calls()


def _settings(module: nn.Module) -> list[object]:
    """Its plain attributes. A module that counts its steps may do anything later on."""
    return [value for part in module.modules() for value in vars(part).values() if isinstance(value, int | float | str)]


class _Watcher(FlowRecorder):
    def __init__(self, module: nn.Module, draws: FixedDraws) -> None:
        super().__init__(module)
        self.drawing: set[Operation] = set()
        self.trainable: set[Value] = set()
        self._draws = draws
        self._buffers = dict(module.named_buffers())
        self._versions = {name: buffer._version for name, buffer in self._buffers.items()}

    def on_value(self, value: Value, tensor: torch.Tensor) -> None:
        if value.producer is None and tensor.requires_grad:
            self.trainable.add(value)

    def perform(self, operation: Operation, call: FunctionCall) -> Any:
        before = self._draws.count
        result = call.run()
        updates_statistics = operation.name == "batch_norm" and operation.argument(5, "training")
        if self._draws.count != before or updates_statistics:
            self.drawing.add(operation)
        return result

    def changed_buffers(self) -> set[str]:
        now = dict(self.flow.root.module.named_buffers())
        before = self._buffers
        return {name for name in now if now[name] is not before.get(name) or now[name]._version != self._versions[name]}

    def left_behind(self) -> set[Value]:
        """The tensors that outlive the pass. A hook or an attribute holds them, perhaps for the loss to read."""
        return {seen.value for seen in self._seen.values() if seen.value.producer and seen.tensor() is not None}


class _Search:
    def __init__(self, watcher: _Watcher, batch: int) -> None:
        self._flow = watcher.flow
        self._batch = batch
        self._results = {*self._flow.root.outputs, *watcher.left_behind()}
        self._from_data = set(self._flow.root.inputs)
        self._varying: set[Operation] = set()
        changed = watcher.changed_buffers()
        for operation in self._flow.operations:
            operands = _operands(operation)
            writes_state = operation.in_place and operands[0].source not in ("input", "operation")
            has_varying_operand = any(
                value in watcher.trainable or value.producer in self._varying or value.name in changed
                for value in operands
            )
            if has_varying_operand or writes_state or operation in watcher.drawing:
                self._varying.add(operation)
            if any(map(self._is_data, operands)):
                self._from_data.update(operation.outputs)

    def _is_data(self, value: Value) -> bool:
        return value in self._from_data or (value.before_write is not None and self._is_data(value.before_write))

    def calls(self) -> list[ConstantCall]:
        excluded: set[Scope] = set()
        while True:
            scopes = list(self._outermost(self._flow.root, excluded))
            owners = {operation: scope for scope in scopes for operation in scope.operations()}
            outside = [operation for operation in self._flow.operations if operation not in owners]
            needed = self._needed(outside)
            # Only a call's own results can be stored. If another of its tensors gets out, look at the calls inside.
            leaking = {
                owners[value.producer]
                for value in needed
                if value.producer in owners and value not in owners[value.producer].outputs
            }
            if not leaking:
                break
            excluded |= leaking

        last_skipped = max((operation.index for operation in owners), default=-1)
        decides_on_values = any(not each.outputs and each.index < last_skipped for each in outside)
        if decides_on_values or not any(map(_multiplies_by_weights, owners)):
            return []
        read = {value for operation in outside for value in operation.inputs}
        ordinals = self._ordinals(set(scopes))
        return [
            ConstantCall(
                scope.path,
                ordinals[scope],
                stored=tuple(value in needed for value in scope.outputs),
                is_read=any(value in read and value not in needed for value in scope.outputs),
            )
            for scope in scopes
        ]

    def _outermost(self, scope: Scope, excluded: set[Scope]) -> Iterator[Scope]:
        for inner in scope.steps:
            if not isinstance(inner, Scope):
                continue
            if inner not in excluded and self._can_skip(inner):
                yield inner
            else:
                yield from self._outermost(inner, excluded)

    def _can_skip(self, scope: Scope) -> bool:
        operations = list(scope.operations())
        module = scope.module
        if not operations or module._forward_hooks or module._forward_pre_hooks:
            return False
        if any(operation in self._varying for operation in operations) or not _holds_only_tensors(scope.result):
            return False
        if any(value.producer in self._varying for value in scope.outputs):  # it hands an input on
            return False
        return all(self._is_data(value) and value.shape[:1] == (self._batch,) for value in scope.outputs)

    def _needed(self, outside: list[Operation]) -> set[Value]:
        """The values that must be right, although the skipped calls do not run."""
        needed = set(self._results)
        for operation in reversed(outside):
            has_effects = operation in self._varying or operation.in_place or not operation.outputs
            if has_effects or needed.intersection(operation.outputs):
                needed.update(_operands(operation))
        return needed

    def _ordinals(self, skipped: set[Scope]) -> dict[Scope, int]:
        counts: collections.Counter[str] = collections.Counter()
        ordinals = {}
        for scope in self._flow.scopes:
            if scope.parent and skipped.intersection(scope.parent.lineage()):
                continue
            ordinals[scope] = counts[scope.path]
            counts[scope.path] += 1
        return ordinals


def _operands(operation: Operation) -> list[Value]:
    """With what each was before a write to a view of it."""
    operands = operation.inputs
    for value in operands:  # it grows on the way
        if value.before_write:
            operands.append(value.before_write)
    return operands


def _holds_only_tensors(result: object) -> bool:
    if isinstance(result, dict | tuple | list):
        return all(map(_holds_only_tensors, result.values() if isinstance(result, dict) else result))
    return result is None or isinstance(result, Value)


def _multiplies_by_weights(operation: Operation) -> bool:
    """Looking up a frozen embedding is no slower than looking up its result."""
    has_matrix = any(value.source == "parameter" and len(value.shape) > 1 for value in operation.inputs)
    return has_matrix and operation.name not in ("embedding", "getitem", "add")

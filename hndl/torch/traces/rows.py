"""Arrange a flow as a table has it: a row for each layer or function that was called, nested in the modules."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from torch import nn

from ...operator.declaration import declaration_of
from ...plan import ResolvedPlan
from ...tracing.flow import Flow, Operation, Place, Scope, Value
from .copies import Scripted

_STATE = ("parameter", "buffer", "attribute")


@dataclass(eq=False)
class Row:
    """One call of a layer, or of a function outside any layer."""

    id: str
    operations: list[Operation]
    scope: Scope
    """The layer's call, or the call that the function ran in."""
    is_layer: bool
    inputs: list[Value] = field(default_factory=list)
    """What it read of the module's inputs and of other rows' results."""
    outputs: list[Value] = field(default_factory=list)
    state: list[Value] = field(default_factory=list)
    """The parameters, buffers and attributes that it read."""

    @property
    def place(self) -> Place | None:
        return self.scope.place if self.is_layer else self.operations[0].place


@dataclass(eq=False)
class Block:
    """One call of a module that is shown with what it did."""

    name: str
    scope: Scope
    parts: list[Row | Block]
    first_call: str = ""
    """The name of the module's first call, if this is a later one."""


class Rows:
    """The rows of a flow. An id is a module's path, or a function's name after that of its module.

    A second call under the same name gets `#2`.

    Args:
        flow: The run.
        whole: Calls to give a single row, whatever they hold.
    """

    def __init__(self, flow: Flow, whole: frozenset[Scope] = frozenset()) -> None:
        self.flow = flow
        self.rows: list[Row] = []
        self.row_of: dict[Operation, Row] = {}
        self.failed: Row | None = None
        """The row that was running when the module raised."""
        self._whole = whole
        self._uses: Counter[str] = Counter()
        self._first_calls: dict[nn.Module, str] = {}
        self._names: dict[Scope, str] = {flow.root: ""}
        self._failing = failing_scope(flow)
        self._left_out = _only_read_by_python(flow)
        self._preparing: dict[Scope, list[Operation]] = {}
        root = flow.root
        if self._is_layer(root) and (_is_library_layer(root.module) or isinstance(root.module, Scripted)):
            self.parts: list[Row | Block] = [*self._layer(root)]
        else:
            self.parts = self._parts(root)

    def name_of(self, scope: Scope) -> str:
        """A module's path, without the steps that only HNDL's own wrappers add."""
        if scope not in self._names:
            assert scope.parent
            parent = scope.parent
            if parent.path and not scope.path.startswith(f"{parent.path}."):
                self._names[scope] = scope.path
                return scope.path
            step = scope.path[len(parent.path) :].lstrip(".")
            if plan_of(parent.module):
                step = step.removeprefix("nodes.n_")
            elif _is_wrapper(parent.module):
                step = step.partition(".")[2]
            self._names[scope] = ".".join(filter(None, (self.name_of(parent), step)))
        return self._names[scope]

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def _parts(self, scope: Scope) -> list[Row | Block]:
        parts: list[Row | Block] = []
        for step in self._without_preparation(scope):
            if isinstance(step, Operation):
                if step not in self._left_out and not _is_plumbing(step):
                    prefix = self.name_of(scope)
                    name = f"{prefix}.{function_name(step)}" if prefix else function_name(step)
                    parts.append(self._add(Row(self._unique(name), [step], scope, is_layer=False), step.outputs))
            elif self._is_layer(step):
                parts += self._layer(step)
            elif _is_wrapper(scope.module) and self.name_of(step) == self.name_of(scope):
                parts += self._parts(step)  # the wrapper's block stands for the module that it holds
            else:
                name = self._unique(self.name_of(step))
                first_call = self._first_calls.setdefault(step.module, name)
                if inner := self._parts(step):
                    parts.append(Block(name, step, inner, "" if first_call == name else first_call))
        return parts

    def _without_preparation(self, scope: Scope) -> list[Scope | Operation]:
        """A hook may compute a layer's weight just before its call, as pruning does. That belongs to the layer."""
        steps: list[Scope | Operation] = []
        for step in scope.steps:
            if isinstance(step, Scope) and step.module._forward_pre_hooks and self._is_layer(step):
                while steps and isinstance(last := steps[-1], Operation) and _computes_state_of(last, step):
                    self._preparing.setdefault(step, []).insert(0, last)
                    steps.pop()
            steps.append(step)
        return steps

    def _layer(self, scope: Scope) -> list[Row]:
        operations = [*self._preparing.get(scope, ()), *scope.operations()]
        own = set(operations)
        outputs = [value for value in dict.fromkeys(scope.outputs) if value.producer in own]
        has_failed = self._failing is not None and scope in self._failing.lineage()
        if not outputs and not has_failed:  # it passed its input on, as nn.Identity does
            outputs = next((each.outputs for each in reversed(operations) if each not in self._left_out), [])
            if not outputs:
                return []
        name = self.name_of(scope) or type(scope.module).__name__.lower()
        row = self._add(Row(self._unique(name), operations, scope, is_layer=True), outputs)
        if has_failed:
            self.failed = row
            row.inputs = row.inputs or [value for value in scope.inputs if value.source not in _STATE]
        return [row]

    def _add(self, row: Row, outputs: list[Value]) -> Row:
        for operation in row.operations:
            self.row_of[operation] = row
            if operation.error is not None and operation.error is self.flow.error:
                self.failed = row
        row.outputs = outputs
        read = [source_of(value) for operation in row.operations for value in operation.inputs]
        for value in read:  # it grows: a tensor that was partly overwritten also holds what it held before
            if value.before_write is not None and self.row_of.get(value.producer) is not row:  # type: ignore[arg-type]
                read.append(value.before_write)
        for value in dict.fromkeys(read):
            if value.source in _STATE:
                row.state.append(value)
            elif value.source == "input" or (value.producer and self.row_of.get(value.producer, row) is not row):
                row.inputs.append(value)
        self.rows.append(row)
        return row

    def _is_layer(self, scope: Scope) -> bool:
        """Whether a call gets one row."""
        module = scope.module
        if scope in self._whole or isinstance(module, Scripted):
            return True
        if declaration_of(type(module)) and not _is_wrapper(module):
            return True
        if any(isinstance(step, Scope) and ".parametrizations." not in f".{step.path}" for step in scope.steps):
            return False
        if _is_library_layer(module):
            return True
        if not scope.returned:
            return False  # the rows show which of its lines failed
        operations = [step for step in scope.steps if isinstance(step, Operation)]
        keeps_shape = [value.shape for value in scope.inputs] == [value.shape for value in scope.outputs]
        # A norm or an activation of the user's own is one layer too.
        return len(operations) <= 1 or (keeps_shape and not any(operation.macs for operation in operations))


def function_name(operation: Operation) -> str:
    """Such as `add`, also for `__radd__`, `__iadd__` and `aten.add.Tensor`."""
    name = operation.name.partition(".")[0].rstrip("_")
    if name[:1] in ("r", "i") and name[1:] in _OPERATORS:
        name = name[1:]
    return _PLAIN_NAMES.get(name, name) or "call"


_OPERATORS = frozenset(["add", "sub", "mul", "div", "truediv", "floordiv", "pow", "matmul", "mod", "and", "or", "xor"])
_PLAIN_NAMES = {"truediv": "div", "getitem": "index", "concat": "cat", "concatenate": "cat"}


def failing_scope(flow: Flow) -> Scope | None:
    """The innermost call that was running when the module raised."""
    if flow.error is None:
        return None
    scope = flow.root
    while scope.steps and isinstance(last := scope.steps[-1], Scope) and not last.returned:
        scope = last
    return scope


def _is_library_layer(module: nn.Module) -> bool:
    """Whether its class is one of PyTorch's layers, or is derived from one."""
    bases = [
        base for base in type(module).__mro__ if base not in (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict)
    ]
    return any(base.__module__.startswith(("torch.nn.modules", "torch.ao.nn")) for base in bases)


def plan_of(module: nn.Module) -> ResolvedPlan | None:
    """The plan of an HNDL model. Its class cannot be imported here, since a model's own display uses traces."""
    plan = vars(module).get("plan")
    return plan if isinstance(plan, ResolvedPlan) else None


def source_of(value: Value) -> Value:
    """The tensor that a value stands for, once the steps that one of HNDL's wrappers adds are left out."""
    while value.producer and _is_plumbing(value.producer) and value.producer.inputs:
        value = value.producer.inputs[0]
    return value


def _is_plumbing(operation: Operation) -> bool:
    """Whether it is a copy, a cast or the like, which a wrapper does itself around the code that it holds."""
    scope = operation.scope
    if plan_of(scope.module):  # a model copies a tensor for a node that may write to it
        return operation.name == "clone"
    is_wrappers_own = operation.place == scope.place and _is_wrapper(scope.module)
    return is_wrappers_own and not operation.macs and operation.error is None


def _is_wrapper(module: nn.Module) -> bool:
    """Whether it is a node of HNDL's that holds a checkpoint or the user's own code."""
    declared = declaration_of(type(module))
    return declared is not None and declared.traced and hasattr(module, "parameter_root")


def _computes_state_of(operation: Operation, scope: Scope) -> bool:
    return operation.place == scope.place and not _depends_on_input(operation, scope.path)


def _depends_on_input(operation: Operation, path: str) -> bool:
    """Whether it reads anything but the state of the module at `path`, and what this line has made of that."""
    for value in operation.inputs:
        if value.producer is None:
            if not value.name.startswith(f"{path}."):
                return True
        elif (
            value.producer.scope is not operation.scope
            or value.producer.place != operation.place
            or _depends_on_input(value.producer, path)
        ):
            return True
    return False


def _only_read_by_python(flow: Flow) -> set[Operation]:
    """The operations whose results only go into an `if` or an `assert`, and those that hand them over."""
    needed = {value.producer for value in flow.root.outputs}
    read: set[Operation | None] = set()
    left_out = set()
    for operation in reversed(flow.operations):
        hands_over = not operation.outputs and operation.error is None
        is_check = operation in read and not operation.in_place and not operation.macs and not _has_weights(operation)
        if operation not in needed and (hands_over or is_check):
            left_out.add(operation)
            read.update(value.producer for value in operation.inputs)
        else:
            needed.update(value.producer for value in operation.inputs)
    return left_out


def _has_weights(operation: Operation) -> bool:
    return any(value.source == "parameter" for value in operation.inputs)

"""Run a module and record its `Flow`: module hooks give the nesting, and a function mode gives the wiring."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import sys
import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from .flow import Flow, Operation, Scope, Source, Value
from .functions import FunctionCall, FunctionWatcher, is_inside_transform
from .macs import MacCounter
from .places import current_place
from .recorder import ModuleCall, Recorder, hookable_modules
from .tensors import PLAIN, is_tuple_of_numbers

_READS_CONTENTS = frozenset(
    ["item", "tolist", "numpy", "array", "bool", "int", "float", "index", "equal", "allclose", "is_nonzero", "contains"]
)
"""The calls that hand a tensor's contents to Python. Others that return no tensor only ask for its shape or type."""

METADATA = frozenset(
    ["shape", "size", "dim", "ndim", "dtype", "device", "numel", "len", "is_floating_point", "requires_grad"]
)
"""The commonest of those others, which are passed on at once."""

# `tuple | list` would be made anew at each check, and `dict` is much quicker to check than `Mapping`.
_SEQUENCES = (tuple, list)
_MAPPINGS = (dict, Mapping)
_NO_TENSORS = PLAIN | {dict, OrderedDict, set, tuple}
"""The types of most of a module's attributes. `isinstance` is slow to say that something is no tensor."""


def record_flow(
    module: nn.Module,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    counter: MacCounter | None = None,
) -> Flow:
    """Call `module` as it is, on these arguments. An exception ends the flow, and is stored in it.

    >>> flow = record_flow(nn.Sequential(nn.Linear(4, 8), nn.ReLU()), [torch.ones(2, 4)])
    >>> [(operation.scope.path, operation.name, operation.result.shape) for operation in flow.operations]
    [('0', 'linear', (2, 8)), ('1', 'relu', (2, 8))]

    Nothing is copied or restored here. To leave a module unchanged, pass a copy.
    """
    return FlowRecorder(module, counter).run(args, kwargs or {})


class _Seen(NamedTuple):
    tensor: weakref.ref[torch.Tensor]
    version: int
    value: Value


class _Write(NamedTuple):
    operation: Operation
    layout: object


class FlowRecorder(FunctionWatcher):
    """Records one run. A subclass can look at the tensors themselves through `on_value` and `on_operation`.

    Without `nested`, no submodule is hooked and all operations belong to the root, which is quicker.
    """

    def __init__(self, module: nn.Module, counter: MacCounter | None = None, *, nested: bool = True) -> None:
        super().__init__()
        self.flow = Flow(Scope("", module, parent=None, place=None))
        self._counter = counter
        self._seen: dict[int, _Seen] = {}
        """By the tensor's id. The tensor is not held, so that it is freed when it would be without a recorder."""
        self._writes: dict[int, _Write] = {}
        """The last write to each piece of memory, by the id of the tensor that owns it."""
        self._state = _state_of(module)
        self._scopes: dict[ModuleCall, Scope] = {}
        hooked = _submodules(module) if nested else {}
        self._calls = Recorder(hooked, before=self._enter, after=self._leave, keep_values=False)
        self._outermost: FrameType | None = None

    def on_value(self, value: Value, tensor: torch.Tensor) -> None:
        """Called with each new value."""

    def on_operation(self, operation: Operation, call: FunctionCall) -> None:
        """Called before each operation runs. One that returns no tensor may not be recorded after all."""

    def perform(self, operation: Operation, call: FunctionCall) -> Any:
        """Run an operation. A subclass may get the result in another way."""
        return call.run()

    def on_enter(self, scope: Scope) -> None:
        """Called when a module call starts."""

    def on_leave(self, scope: Scope) -> None:
        """Called when a module call has returned."""

    def run(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Flow:
        root = self.flow.root
        self.flow.scopes.append(root)
        names = argument_names(root.module, len(args))
        root.args = tuple(self._values(item, name) for name, item in zip(names, args))
        root.kwargs = {name: self._values(item, name) for name, item in kwargs.items()}
        self._outermost = sys._getframe()
        try:
            self.on_enter(root)
            with self._calls, self._counter or contextlib.nullcontext(), self:
                result = root.module(*args, **kwargs)
            root.result = self._values(result)
            root.returned = True
            self.on_leave(root)
        except Exception as error:
            self.flow.error = error
        finally:
            self._outermost = None
        self.flow.macs_are_complete = self._counter is None or self._counter.complete
        return self.flow

    @property
    def scope(self) -> Scope:
        """The innermost module call that is running."""
        call = self._calls.current
        return self.flow.root if call is None else self._scopes[call]

    def _enter(self, call: ModuleCall) -> None:
        parent = self.flow.root if call.parent is None else self._scopes[call.parent]
        scope = Scope(call.path, call.module, parent, current_place(self._outermost))
        self._scopes[call] = scope
        parent.steps.append(scope)
        self.flow.scopes.append(scope)
        with torch._C.DisableTorchFunction():  # a hook runs inside this mode
            scope.args = self._values(call.args)
            scope.kwargs = self._values(call.kwargs)
            self.on_enter(scope)

    def _leave(self, call: ModuleCall) -> None:
        scope = self._scopes[call]
        scope.returned = True
        with torch._C.DisableTorchFunction():
            scope.result = self._values(call.output)
            self.on_leave(scope)

    def handle(self, call: FunctionCall) -> object:
        name = call.name
        if name in METADATA:
            return call.run()
        operation = Operation(
            name=name,
            function=call.function,
            args=self._values(call.args),
            kwargs=self._values(call.kwargs),
            scope=self.scope,
            place=current_place(self._outermost),
            index=len(self.flow.operations),
            grad_enabled=torch.is_grad_enabled(),
        )
        operation.has_custom_backward = not operation.grad_enabled and _is_in_autograd_function()
        self.on_operation(operation, call)
        tensors = call.tensors()
        versions = [_version(tensor) for tensor in tensors]
        macs_before = self._counter.macs if self._counter else 0
        try:
            result = self.perform(operation, call)
        except Exception as error:
            operation.error = error
            self._append(operation)
            raise
        if self._counter:
            operation.macs = self._counter.macs - macs_before

        written = [tensor for tensor, version in zip(tensors, versions) if _version(tensor) != version]
        operation.in_place = bool(written)
        for tensor in written:
            self._writes[id(_owner(tensor))] = _Write(operation, _layout(tensor))
        if not written and any(result is tensor for tensor in tensors):
            if self.value_of(result).source not in ("input", "operation"):
                return result  # `weight.to(dtype)` may be assigned to the parameter again, so it must stay one
            # Whoever still holds the input does not depend on this operation, so the two must be told apart.
            result = torch.ops.aten.alias(result)
        operation.result = self._results(written[0] if written and result is None else result, operation)
        if name in _READS_CONTENTS or operation.outputs:
            self._append(operation)
        return result

    def _append(self, operation: Operation) -> None:
        self.flow.operations.append(operation)
        operation.scope.steps.append(operation)

    def _results(self, result: object, operation: Operation) -> Any:
        if isinstance(result, torch.Tensor):
            return self._new(result, "operation", producer=operation)
        if isinstance(result, tuple | list) and operation.name != "tolist":
            return tuple(self._results(item, operation) for item in result)
        return None

    def _values(self, holder: object, name: str = "") -> Any:
        """The same structure with a value for each tensor. With a `name`, the tensors are inputs of the run."""
        if type(holder) in PLAIN:
            return holder
        if isinstance(holder, torch.Tensor):
            is_new_input = name and self._lookup(holder) is None
            return self._new(holder, "input", name) if is_new_input else self.value_of(holder)
        if is_tuple_of_numbers(holder):
            return holder
        if isinstance(holder, _SEQUENCES):
            items = [self._values(item, name and f"{name}_{index}") for index, item in enumerate(holder)]
            return items if isinstance(holder, list) else tuple(items)
        if isinstance(holder, _MAPPINGS):
            return {key: self._values(item, name and str(key)) for key, item in holder.items()}
        if dataclasses.is_dataclass(holder) and not isinstance(holder, type):
            fields = {field.name: getattr(holder, field.name, None) for field in dataclasses.fields(holder)}
            if any(isinstance(item, torch.Tensor) for item in fields.values()):
                return self._values(fields, name)
        return holder

    def value_of(self, tensor: torch.Tensor) -> Value:
        """The tensor's present value."""
        seen = self._lookup(tensor)
        if seen is None:
            _, source, name = self._state.get(id(tensor), (None, "outside", ""))
            return self._new(tensor, source, name)
        if seen.version == _version(tensor):
            return seen.value
        write = self._writes.get(id(_owner(tensor)))
        if write is None or seen.value.source in ("parameter", "buffer", "attribute"):
            return seen.value
        if write.layout == _layout(tensor) and isinstance(write.operation.result, Value):
            return write.operation.result  # it is the written tensor under another name
        return self._new(tensor, "operation", producer=write.operation, before_write=seen.value)

    def let_stand_for(self, stand_in: torch.Tensor, value: Value) -> None:
        """Give a tensor the value of another one, until it is written to."""
        self._seen[id(stand_in)] = _Seen(weakref.ref(stand_in), _version(stand_in), value)

    def _lookup(self, tensor: torch.Tensor) -> _Seen | None:
        seen = self._seen.get(id(tensor))
        return seen if seen is not None and seen.tensor() is tensor else None

    def _new(
        self,
        tensor: torch.Tensor,
        source: Source,
        name: str = "",
        producer: Operation | None = None,
        before_write: Value | None = None,
    ) -> Value:
        has_shape = not (tensor.is_nested or nn.parameter.is_lazy(tensor))
        value = Value(tuple(tensor.shape) if has_shape else (), tensor.dtype, source, name, producer, before_write)
        self._seen[id(tensor)] = _Seen(weakref.ref(tensor), _version(tensor), value)
        self.on_value(value, tensor)
        return value


def argument_names(module: nn.Module, count: int) -> list[str]:
    """Names for the first arguments of a module: those in its `forward`, or else `x0`, `x1` and so on."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (ValueError, TypeError):  # TorchScript's methods have no signature
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if not names and count == 1:
        return ["x"]
    return [names[index] if index < len(names) else f"x{index}" for index in range(count)]


def _submodules(root: nn.Module) -> dict[str, nn.Module]:
    return {path: module for path, module in hookable_modules(root).items() if path}


def _state_of(root: nn.Module) -> dict[int, tuple[torch.Tensor | None, Source, str]]:
    """The tensors that the modules hold, by id. Each is held, so that no other tensor gets its id."""
    state: dict[int, tuple[torch.Tensor | None, Source, str]] = {}
    for path, module in root.named_modules():
        holders: dict[Source, Mapping[str, Any]] = {
            "parameter": module._parameters,
            "buffer": module._buffers,
            "attribute": vars(module),
        }
        for source, holder in holders.items():
            for name, tensor in holder.items():
                if type(tensor) not in _NO_TENSORS and isinstance(tensor, torch.Tensor):
                    state.setdefault(id(tensor), (tensor, source, f"{path}.{name}" if path else name))
    return state


def _is_in_autograd_function() -> bool:
    """Its `forward` runs with forward-mode gradients off too, which `no_grad` leaves on. No Python frame shows it."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _version(tensor: torch.Tensor) -> int:
    """How often it has been written to. Some tensors do not count that."""
    try:
        return 0 if is_inside_transform(tensor) else tensor._version
    except (RuntimeError, ValueError):  # it was made in inference mode, or is a lazy layer's
        return 0


def _owner(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _layout(tensor: torch.Tensor) -> object:
    """Which elements of its memory a tensor has, and in what order."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return object()
    return tensor.shape, tensor.stride(), tensor.storage_offset()

"""Copies of a module that can be run without changing it: on the meta device, or with its values."""

from __future__ import annotations

import copy
import functools
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils.hooks import RemovableHandle

from ...pretrained.module import Wrapper
from ...tracing.meta import META
from ...tracing.tensors import all_tensors, is_tuple_of_numbers
from ...tracing.wrappers import inside_wrappers

_IMMUTABLE = frozenset([int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size])
_MAPPINGS = frozenset([dict, OrderedDict, defaultdict])
_TABLES = frozenset(name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set))
"""The containers that every module has, for its hooks, parameters and children."""
_IDLE_TABLES = frozenset(
    ["_state_dict_hooks", "_state_dict_pre_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"]
)
"""A run never touches these, so all empty ones are one object. That leaves the garbage collector less to walk."""
_LONGEST_SEARCHED = 10_000
"""A longer container is data, such as a vocabulary. It is copied, but not searched for tensors."""


class WorkingCopy:
    """A module with its own attributes, containers, hooks and tensors, and without wrappers such as `torch.compile`.

    `copy.deepcopy` would copy the weights, and whatever else the module can reach, such as a trainer or a data set.

    Args:
        module: It is only read.
        has_values: Whether the tensors are cloned. Otherwise they are on the meta device.
    """

    def __init__(self, module: nn.Module, *, has_values: bool) -> None:
        self.has_values = has_values
        self.originals: dict[int, torch.Tensor] = {}
        """The tensor that each copy stands for, by the copy's id."""
        self.is_lazy = False
        """Whether some layer makes its weights at its first call."""
        self._no_hooks: OrderedDict[int, object] = OrderedDict()
        self._copies: dict[int, Any] = {}
        self._held: list[object] = []
        """All that was copied, so that nothing else gets the same id."""
        self.module: nn.Module = self.of(module)

    def of(self, value: Any) -> Any:
        """The copy of a part of the module. A value that cannot hold the module's state is its own copy."""
        if type(value) in _IMMUTABLE:
            return value
        key = id(value)
        if key not in self._copies:
            self._held.append(value)
            self._copies[key] = self._copy(value)
        return self._copies[key]

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in _MAPPINGS or kind in (list, deque, set):
            return self._container(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, nn.Module):
            return self._module(value)
        if kind is tuple:
            return tuple(map(self.of, value))
        if kind is types.MethodType and isinstance(value.__self__, nn.Module):
            return types.MethodType(value.__func__, self.of(value.__self__))
        if kind is functools.partial:
            return functools.partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if kind is types.SimpleNamespace:
            return types.SimpleNamespace(**self.of(vars(value)))
        if kind is RemovableHandle:
            return self._handle(value)
        if kind is types.FunctionType and hasattr(value, "_torchdynamo_orig_callable"):
            return self.of(value._torchdynamo_orig_callable)
        if kind is types.FunctionType and value.__closure__:
            return self._closure(value)
        return value

    def _closure(self, function: types.FunctionType) -> types.FunctionType:
        """`self.step = lambda x: self.norm(x)` must reach the copy's layers, and not the original's."""
        originals = function.__closure__ or ()
        if not any(map(_holds_a_module, originals)):
            return function
        cells = tuple(types.CellType() if _holds_a_module(cell) else cell for cell in originals)
        copied = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
        copied.__kwdefaults__ = function.__kwdefaults__
        self._copies[id(function)] = functools.update_wrapper(copied, function)
        for cell, original in zip(cells, originals):
            if cell is not original:
                cell.cell_contents = self.of(original.cell_contents)
        return copied

    def _container(self, container: Any) -> Any:
        copied = self._copies[id(container)] = container.copy()  # noted first, since it may hold itself
        if 0 < len(container) <= _LONGEST_SEARCHED and not isinstance(container, set):
            for key, item in container.items() if isinstance(container, dict) else enumerate(container):
                copied[key] = self.of(item)
        return copied

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        copied: torch.Tensor
        if nn.parameter.is_lazy(tensor):
            self.is_lazy = True
            lazy: Any = type(tensor)
            copied = lazy(tensor.requires_grad, tensor.device if self.has_values else META, tensor.dtype)
        else:
            if self.has_values:
                copied = tensor.detach().clone()
            elif tensor.is_quantized or tensor.is_nested:  # the meta device has neither
                copied = torch.empty(0, device=META)
            else:
                copied = torch.empty(tensor.shape, dtype=tensor.dtype, device=META)
            if isinstance(tensor, nn.Parameter):
                copied = nn.Parameter(copied, tensor.requires_grad)
            if notes := vars(tensor):  # some code keeps them on its parameters
                vars(copied).update({**notes, **vars(copied)})
        self.originals[id(copied)] = tensor
        return copied

    def _module(self, module: nn.Module) -> nn.Module:
        inner = inside_wrappers(module)
        if inner is not module:
            return self.of(inner)
        if isinstance(module, torch.jit.ScriptModule):
            return Scripted(module, has_values=self.has_values)
        copied = self._copies[id(module)] = object.__new__(type(module))  # a child may refer to its parent
        attributes = vars(copied)
        for name, value in vars(module).items():
            if type(value) in _IMMUTABLE:
                attributes[name] = value
            elif name in _TABLES and not value:  # most of them, so this saves a third of the time
                attributes[name] = self._no_hooks if name in _IDLE_TABLES else type(value)()
            elif is_tuple_of_numbers(value):
                attributes[name] = value
            else:
                attributes[name] = self.of(value)
        attributes.pop("_compiled_call_impl", None)  # left by `module.compile()`, and bound to the original
        if isinstance(copied, Wrapper):
            copied._reads_values = False  # a trace works out the values that are read, so it can run as usual
        return copied

    def _handle(self, handle: RemovableHandle) -> RemovableHandle:
        """A lazy module removes its hooks by their handles once it has run. The original must keep its own."""
        copied = object.__new__(RemovableHandle)
        hooks = handle.hooks_dict_ref()
        extras = [self.of(reference()) for reference in handle.extra_dict_ref if reference() is not None]
        copied.__setstate__((OrderedDict() if hooks is None else self.of(hooks), handle.id, extras))
        return copied


class ChangedCopy(WorkingCopy):
    """A working copy whose tensors come from `change`."""

    def __init__(self, module: nn.Module, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._change = change
        super().__init__(module, has_values=True)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._change(tensor)


def _holds_a_module(cell: types.CellType) -> bool:
    try:
        contents = cell.cell_contents
    except ValueError:  # the variable was never assigned
        return False
    return isinstance(
        getattr(contents, "__self__", None) if type(contents) is types.MethodType else contents, nn.Module
    )


class Scripted(nn.Module):
    """Stands for a TorchScript module. Nothing inside one can be watched, so its call is a single operation."""

    def __init__(self, script: torch.jit.ScriptModule, *, has_values: bool) -> None:
        super().__init__()
        copied = copy.deepcopy(script)
        vars(self)["script"] = copied
        for part in () if has_values else copied.modules():  # `to` refuses a copy's parameters
            for name, tensor in [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]:
                setattr(part, name, tensor.detach().to(META).requires_grad_(tensor.requires_grad))
        self.training = getattr(script, "training", False)  # a frozen one has no mode
        for name, parameter in self.script.named_parameters():
            self._parameters[name] = parameter

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["script"], name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return torchscript(self.script, *args, **kwargs)


def torchscript(script: torch.jit.ScriptModule, *args: Any, **kwargs: Any) -> Any:
    """Call a TorchScript module in a way that a `TorchFunctionMode` sees."""
    tensors = tuple(all_tensors((args, kwargs)))
    if has_torch_function(tensors):
        return handle_torch_function(torchscript, tensors, script, *args, **kwargs)
    with torch.jit.optimized_execution(False):  # the optimizer would fuse the products that are being counted
        return script(*args, **kwargs)

"""Learn what a user's module or function returns, by running it without values. It is left as it was."""

from __future__ import annotations

import contextlib
import inspect
import traceback
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from ..deferral import before_slow_work, is_deferring, is_typing
from ..errors import HNDLError
from ..isolation.randomness import own_randomness
from ..isolation.silence import warnings_ignored
from ..supplied import Behaviour, Example, Path, SuppliedCode, Unusable
from ..text import shorten
from ..tracing.meta import CPU, META, Insulated, full_copy, meta_copy

_LIBRARY_FOLDERS = (FilePath(torch.__file__).parent, FilePath(__file__).parents[1])
_MOST_REMEMBERED = 64
_NEEDS_VALUES = ("meta", "data-dependent", "numpy")


class Trace(NamedTuple):
    behaviour: Behaviour
    tensors: dict[Path, Example]
    has_hidden_parameters: bool
    """Whether a function's result depends on parameters, which no model would then hold."""


_while_typing: weakref.WeakKeyDictionary[Any, dict[Hashable, Trace | HNDLError]] = weakref.WeakKeyDictionary()
"""For the editor's hints only. Running a cell traces again, since the code may have changed in any way."""


def called_with(function: Callable[..., Any], given: Mapping[str, Any]) -> Any:
    """Call a function. A key is a keyword or a position, and `"1.0"` and `"1.1"` are the items of a tuple."""
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        slot, is_item, _ = key.partition(".")
        arguments[slot] = (*arguments.get(slot, ()), value) if is_item else value
    positional = [arguments[str(index)] for index in range(len(arguments)) if str(index) in arguments]
    return function(*positional, **{key: value for key, value in arguments.items() if not key.isdigit()})


def supplied_code(name: str, code: Any) -> UserCode | None:
    """`code` as a layer, if it can be one."""
    if isinstance(code, nn.Module):
        kind = "module"
        parameters = _parameters(code.forward)
    elif isinstance(code, type) and issubclass(code, nn.Module):
        kind = "class"
        parameters = (*_parameters(code.forward)[1:2], *_parameters(code))  # without forward's self
    elif callable(code) and not isinstance(code, type):
        kind = "function"
        parameters = _parameters(code)
    else:
        return None
    first = parameters[0].partition("=")[0] if parameters else "input"
    return UserCode(name, kind, code, first, parameters)


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):  # PyTorch's own functions have no signature
        return ()
    return tuple(shorten(str(each.replace(annotation=inspect.Parameter.empty)), 60) for each in parameters)


@dataclass(frozen=True, eq=False)
class UserCode(SuppliedCode):
    _traces: dict[Hashable, Trace | HNDLError] = field(default_factory=dict, repr=False)

    def behaviour(self, values: Mapping[str, Any], inputs: Mapping[str, Example]) -> Behaviour:
        return self.trace(values, inputs).behaviour

    def trace(self, values: Mapping[str, Any], inputs: Mapping[str, Example]) -> Trace:
        traces, state = self._cache()
        key = (state, repr(sorted(values.items())), tuple(inputs.items()))
        if key not in traces:
            before_slow_work(f"tracing {self.name}")
            if len(traces) >= _MOST_REMEMBERED:
                traces.clear()
            try:
                traces[key] = self._trace(values, inputs)
            except HNDLError as error:
                traces[key] = HNDLError.of(error.diagnostics)  # without the traceback, which holds the code
        found = traces[key]
        if isinstance(found, HNDLError):
            raise HNDLError.of(found.diagnostics)
        return found

    def _cache(self) -> tuple[dict[Hashable, Trace | HNDLError], Hashable]:
        if not (is_typing() or is_deferring()):
            return self._traces, None
        try:
            traces = _while_typing.setdefault(self.code, {})
        except TypeError:  # it cannot be weakly referred to
            return self._traces, None
        return traces, (self.name, tuple(map(id, self.code.modules())) if self.kind == "module" else None)

    def _trace(self, values: Mapping[str, Any], inputs: Mapping[str, Example]) -> Trace:
        with own_randomness(), warnings_ignored(), torch.inference_mode(False):
            try:
                return self._run(values, inputs, has_values=False)
            except _Raised as raised:
                if not any(word in repr(raised.error).lower() for word in _NEEDS_VALUES):
                    raise self._failure(raised) from None
            try:
                return self._run(values, inputs, has_values=True)
            except _Raised as raised:
                failure = self._failure(raised)
            if any(dtype == "bool" for _, dtype in inputs.values()):
                # In PyTorch's own masks True means hidden, and some layers fail when nothing is left.
                with contextlib.suppress(_Raised):
                    return self._run(values, inputs, has_values=True, mask_value=False)
            raise failure

    def _run(
        self, values: Mapping[str, Any], inputs: Mapping[str, Example], has_values: bool, mask_value: bool = True
    ) -> Trace:
        device = CPU if has_values else META
        runnable = None
        is_function = self.kind == "function"
        try:
            with device:
                runnable = self._runnable(values, inputs, device)
            with Insulated(device) if is_function or not has_values else contextlib.nullcontext():
                tensors = {
                    slot: torch.full(shape, mask_value or dtype != "bool", dtype=getattr(torch, dtype), device=device)
                    for slot, (shape, dtype) in inputs.items()
                }
                versions = [tensor._version for tensor in tensors.values()]
                with torch.set_grad_enabled(is_function):
                    result = called_with(runnable, tensors if self.kind == "class" else {**values, **tensors})
        except _Unfit as unfit:
            raise HNDLError.of(unfit.diagnostics) from None
        except Exception as error:
            raise _Raised(error, runnable) from None
        found: dict[Path, torch.Tensor] = {}
        first_shape, _ = next(iter(inputs.values()))
        layout = _layout(result, (), first_shape[0], found)
        examples = {path: (tuple(tensor.shape), _name(tensor.dtype)) for path, tensor in found.items()}
        changes_inputs = versions != [tensor._version for tensor in tensors.values()] or _drops_in_place(runnable)
        has_hidden_parameters = is_function and any(tensor.requires_grad for tensor in found.values())
        return Trace(Behaviour(layout, changes_inputs), examples, has_hidden_parameters)

    def _runnable(self, values: Mapping[str, Any], inputs: Mapping[str, Example], device: torch.device) -> Any:
        if self.kind == "function":
            return self.code
        if self.kind == "module":
            _check_fit(self.name, self.code)
            return (meta_copy(self.code) if device == META else full_copy(self.code).to(device)).eval()
        module = called_with(self.code, values)
        _check_fit(self.name, module)
        floating = [dtype for _, dtype in inputs.values() if getattr(torch, dtype).is_floating_point]
        return (module.to(getattr(torch, floating[0])) if floating else module).eval()

    def _failure(self, raised: _Raised) -> HNDLError:
        error = raised.error
        first_line = str(error).strip().partition("\n")[0]
        said = f"{type(error).__name__}: {shorten(first_line, 300)}"
        notes = _whereabouts(error, raised.runnable)
        if raised.runnable is None:
            remedy = f"pass its constructor's arguments after any tensors, as in {self.name}(h, 64)"
            return HNDLError("E_ARGUMENT", f"{self.name} cannot be constructed: {said}", notes=notes, help=remedy)
        if isinstance(error, TypeError) and "argument" in str(error) and "invalid combination" not in str(error):
            remedy = "pass what it takes in Python; the current tensor goes first unless you pass one by position"
            return HNDLError("E_ARGUMENT", f"{self.name} cannot be called this way: {said}", notes=notes, help=remedy)
        remedy = f"change the layers that lead to {self.name}, or {self.name} itself"
        return HNDLError("E_CONSTRAINT", said, notes=notes, help=remedy)


class _Raised(Exception):
    """The user's code raised. `runnable` is the copy that ran, or `None` if it could not be made."""

    def __init__(self, error: Exception, runnable: Any) -> None:
        self.error = error
        self.runnable = runnable


class _Unfit(HNDLError):
    """A kind of module that cannot be a layer."""


def _check_fit(name: str, module: nn.Module) -> None:
    for part in module.modules():
        is_exported = isinstance(part, fx.GraphModule) and "eval" in vars(part)  # which torch.export makes raise
        if is_exported or isinstance(part, torch.jit.ScriptModule):
            message = f"{name} comes from TorchScript or torch.export, so it cannot be copied and traced"
            raise _Unfit("E_ARGUMENT", message, help="pass the module that it was made from")
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        remedy = "pass an instance that has run once, or use the class that takes its input's size"
        raise _Unfit("E_ARGUMENT", f"{name} is lazy, so the sizes of its weights are not known yet", help=remedy)


def _drops_in_place(runnable: Any) -> bool:
    """Dropout does nothing in eval mode, so the trace cannot see this."""
    parts = runnable.modules() if isinstance(runnable, nn.Module) else ()
    return any(isinstance(part, nn.modules.dropout._DropoutNd) and part.inplace for part in parts)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _layout(result: Any, path: Path, batch: int, found: dict[Path, torch.Tensor]) -> Any:
    if isinstance(result, torch.Tensor):
        if not result.dim() or result.shape[0] != batch:
            sizes = ["B" if size == batch else str(size) for size in result.shape]
            return Unusable(f"the tensor [{', '.join(sizes)}]")
        found[path] = result
        return path
    if isinstance(result, Mapping):
        keys = [key for key in result if isinstance(key, str) and key and "." not in key]
        return {key: _layout(result[key], (*path, key), batch, found) for key in keys}
    if isinstance(result, tuple | list):
        return [_layout(part, (*path, index), batch, found) for index, part in enumerate(result)]
    return None if result is None else Unusable(f"the {type(result).__name__}")


def _whereabouts(error: Exception, runnable: Any) -> tuple[str, ...]:
    """The innermost submodule that was running, and the last line of the user's own."""
    paths = {id(part): path for path, part in runnable.named_modules()} if isinstance(runnable, nn.Module) else {}
    submodule = line = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        part: Any = frame.f_locals.get("self")
        if paths.get(id(part)):
            submodule = f"in its {paths[id(part)]}, {shorten(type(part).__name__ + f'({part.extra_repr()})', 120)}"
    for entry in traceback.extract_tb(error.__traceback__):
        if entry.line and not any(map(FilePath(entry.filename).is_relative_to, _LIBRARY_FOLDERS)):
            line = f"in {entry.name}, line {entry.lineno}: {shorten(entry.line, 120)}"
    return tuple(filter(None, (submodule, line)))

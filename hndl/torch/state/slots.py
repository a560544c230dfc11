"""Where a model keeps its tensors, and how that differs from what its plan builds."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...shapes import format_shape

_TRANSPARENT = ("_orig_mod", "_checkpoint_wrapped_module")
# A pickled model may hold PyTorch's own, which has the same state and results.
_ALIKE = {("torch.nn.utils.parametrizations", "_SpectralNorm"): ("hndl.operators._spectral", "SpectralNorm")}
_PLAIN = (bool, int, float, str, tuple)
PARAMETER, BUFFER, DERIVED = "parameter", "buffer", "derived"
"""A derived buffer is one that `state_dict` leaves out, because the constructor computes it."""


class Slot(NamedTuple):
    """One place for a tensor. A tied parameter stands in several."""

    module: nn.Module
    attribute: str
    kind: str

    @property
    def tensor(self) -> torch.Tensor:
        holder: Mapping[str, Any] = self.module._parameters if self.kind == PARAMETER else self.module._buffers
        return holder[self.attribute]

    def put(self, tensor: torch.Tensor) -> None:
        setattr(self.module, self.attribute, tensor)


def is_sharded(tensor: Any) -> bool:
    """Whether this is a `DTensor`, without the cost of importing its module."""
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def walk(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """`named_modules` with every path to a shared module, and without the wrappers that PyTorch hides from state."""
    for wrapped in _TRANSPARENT:
        if (inner := module._modules.get(wrapped)) is not None:
            yield from walk(inner, path)
            return
    yield path, module
    for name, child in module._modules.items():
        if child is not None:
            yield from walk(child, f"{path}.{name}" if path else name)


def slots_of(module: nn.Module, path: str = "") -> dict[str, Slot]:
    found = {}
    for prefix, part in walk(module, path):
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            if tensor is not None:
                derived = name in part._non_persistent_buffers_set
                kind = PARAMETER if name in part._parameters else DERIVED if derived else BUFFER
                found[f"{prefix}.{name}" if prefix else name] = Slot(part, name, kind)
    return found


def sharing(slots: Mapping[str, Slot]) -> list[list[str]]:
    """The names of each distinct tensor."""
    names: dict[tuple[int, str], list[str]] = {}
    for name, slot in slots.items():
        names.setdefault((id(slot.tensor), slot.kind), []).append(name)
    return list(names.values())


Outline = Mapping[str, tuple[str, tuple[int, ...]]]
"""The kind and the shape of each parameter and each buffer that is not derived."""


def outline(slots: Mapping[str, Slot]) -> Outline:
    return {name: (slot.kind, tuple(slot.tensor.shape)) for name, slot in slots.items() if slot.kind != DERIVED}


def tensor_changes(actual: Outline, planned: Outline) -> Iterator[str]:
    for name, (kind, shape) in actual.items():
        if name not in planned:
            yield f"the plan has no {name}"
        elif shape != planned[name][1]:
            yield f"{name} is {format_shape(shape)}, but the plan has {format_shape(planned[name][1])}"
        elif kind != planned[name][0]:
            yield f"{name} is a {kind}, but the plan has a {planned[name][0]}"
    yield from (f"{name} is missing" for name in planned if name not in actual)


def module_changes(actual: Mapping[str, nn.Module], planned: Mapping[str, nn.Module]) -> Iterator[str]:
    for path, module in planned.items():
        if path not in actual:
            yield f"{path} is missing"
        elif _class_of(actual[path]) != _class_of(module) and not _is_synchronised(actual[path], module):
            yield f"{path} is a {_label(actual[path], module)}, but the plan has a {type(module).__name__}"
    yield from (f"the plan has no {path}" for path in actual if path not in planned)


def setting_changes(actual: Mapping[str, nn.Module], planned: Mapping[str, nn.Module]) -> Iterator[str]:
    """What was assigned to a module since it was built, such as a dropout's `p`, as far as it prints it."""
    for path, module in planned.items():
        settings = (
            (name, value) for name, value in vars(module).items() if type(value) in _PLAIN and name != "training"
        )
        assigned = any(repr(vars(actual[path]).get(name)) != repr(value) for name, value in settings)
        if assigned and (now := actual[path].extra_repr()) != (then := module.extra_repr()):
            yield f"{path} has ({now}), but the plan has ({then})"


def _class_of(module: nn.Module) -> tuple[str, str]:
    """Parametrizing and sharding make up a subclass for each module."""
    made_up = ("torch.nn.utils.parametrize", "torch.distributed.")
    cls = next(
        cls for cls in type(module).__mro__ if not cls.__module__.startswith(made_up) and cls.__module__ != "abc"
    )
    return _ALIKE.get(name := (cls.__module__, cls.__qualname__), name)


def _label(module: nn.Module, planned: nn.Module) -> str:
    return ".".join(_class_of(module)) if type(module).__name__ == type(planned).__name__ else type(module).__name__


def _is_synchronised(module: nn.Module, planned: nn.Module) -> bool:
    """PyTorch's conversion also takes subclasses, such as timm's with an activation, and drops what they add."""
    if not isinstance(module, nn.SyncBatchNorm) or not isinstance(planned, _BatchNorm):
        return False
    return (type(module).forward is nn.SyncBatchNorm.forward) == (type(planned).forward is _BatchNorm.forward)

"""Say how a model differs from what its plan builds. Each function yields one sentence for each difference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...shapes import format_shape
from .slots import DERIVED, Slot

# A pickled model may hold PyTorch's own, which has the same state and results.
_EQUIVALENT = {"torch.nn.utils.parametrizations._SpectralNorm": "hndl.operators._spectral.SpectralNorm"}
_GENERATED_CLASSES = ("torch.nn.utils.parametrize", "torch.distributed.")
"""Parametrizing and sharding make a new subclass for each module, in these modules."""
_SETTING_TYPES = (bool, int, float, str, tuple)


class TensorSpec(NamedTuple):
    kind: str
    shape: tuple[int, ...]


def stored_specs(slots: Mapping[str, Slot]) -> dict[str, TensorSpec]:
    """The kind and the shape of each tensor that a state dict holds."""
    return {
        name: TensorSpec(slot.kind, tuple(slot.tensor.shape)) for name, slot in slots.items() if slot.kind != DERIVED
    }


def tensor_changes(actual: Mapping[str, TensorSpec], planned: Mapping[str, TensorSpec]) -> Iterator[str]:
    for name, (kind, shape) in actual.items():
        if name not in planned:
            yield f"the plan has no {name}"
        elif shape != planned[name].shape:
            yield f"{name} is {format_shape(shape)}, but the plan has {format_shape(planned[name].shape)}"
        elif kind != planned[name].kind:
            yield f"{name} is a {kind}, but the plan has a {planned[name].kind}"
    for name in planned:
        if name not in actual:
            yield f"{name} is missing"


def module_changes(actual: Mapping[str, nn.Module], planned: Mapping[str, nn.Module]) -> Iterator[str]:
    for path, wanted in planned.items():
        module = actual.get(path)
        if module is None:
            yield f"{path} is missing"
        elif _class_name(module) != _class_name(wanted) and not _is_synchronised(module, wanted):
            name = type(module).__name__
            if name == type(wanted).__name__:
                name = _class_name(module)
            yield f"{path} is a {name}, but the plan has a {type(wanted).__name__}"
    for path in actual:
        if path not in planned:
            yield f"the plan has no {path}"


def setting_changes(actual: Mapping[str, nn.Module], planned: Mapping[str, nn.Module]) -> Iterator[str]:
    """What was assigned to a module since it was built, such as a dropout's `p`, as far as it prints it."""
    for path, wanted in planned.items():
        module = actual[path]
        if _has_other_settings(module, wanted) and module.extra_repr() != wanted.extra_repr():
            yield f"{path} has ({module.extra_repr()}), but the plan has ({wanted.extra_repr()})"


def _has_other_settings(module: nn.Module, wanted: nn.Module) -> bool:
    for name, value in vars(wanted).items():
        is_setting = type(value) in _SETTING_TYPES and name != "training"
        if is_setting and repr(vars(module).get(name)) != repr(value):
            return True
    return False


def _class_name(module: nn.Module) -> str:
    """The full name of the class that someone wrote, and not of a subclass that PyTorch generated."""
    cls = next(cls for cls in type(module).__mro__ if not _is_generated(cls))
    name = f"{cls.__module__}.{cls.__qualname__}"
    return _EQUIVALENT.get(name, name)


def _is_generated(cls: type) -> bool:
    return cls.__module__ == "abc" or cls.__module__.startswith(_GENERATED_CLASSES)


def _is_synchronised(module: nn.Module, planned: nn.Module) -> bool:
    """Whether `module` is `planned` after `convert_sync_batchnorm`, and computes the same.

    That conversion also takes subclasses, such as timm's with an activation, and drops what they add.
    """
    if not isinstance(module, nn.SyncBatchNorm) or not isinstance(planned, _BatchNorm):
        return False
    is_plain = type(module).forward is nn.SyncBatchNorm.forward
    was_plain = type(planned).forward is _BatchNorm.forward
    return is_plain == was_plain

"""List where a model keeps its parameters and buffers."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

PARAMETER = "parameter"
BUFFER = "buffer"
DERIVED = "derived"
"""A derived buffer is one that `state_dict` leaves out, because the constructor computes it."""

_WRAPPED_CHILDREN = ("_orig_mod", "_checkpoint_wrapped_module")
"""Where `torch.compile` and activation checkpointing keep the module that they wrap."""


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


def is_sharded(tensor: torch.Tensor) -> bool:
    """Whether this is a `DTensor`, without the cost of importing its module."""
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def walk(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """`named_modules` with every path to a shared module, and without the wrappers that PyTorch hides from state."""
    for name in _WRAPPED_CHILDREN:
        wrapped = module._modules.get(name)
        if wrapped is not None:
            yield from walk(wrapped, path)
            return
    yield path, module
    for name, child in module._modules.items():
        if child is not None:
            yield from walk(child, _joined(path, name))


def slots_of(module: nn.Module, path: str = "") -> dict[str, Slot]:
    """Every parameter and buffer by its name, which starts with `path`."""
    slots = {}
    for prefix, part in walk(module, path):
        for name, parameter in part._parameters.items():
            if parameter is not None:
                slots[_joined(prefix, name)] = Slot(part, name, PARAMETER)
        for name, buffer in part._buffers.items():
            if buffer is not None:
                kind = DERIVED if name in part._non_persistent_buffers_set else BUFFER
                slots[_joined(prefix, name)] = Slot(part, name, kind)
    return slots


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def sharing(slots: Mapping[str, Slot]) -> list[list[str]]:
    """The names of each distinct tensor."""
    names: dict[tuple[int, str], list[str]] = {}
    for name, slot in slots.items():
        names.setdefault((id(slot.tensor), slot.kind), []).append(name)
    return list(names.values())

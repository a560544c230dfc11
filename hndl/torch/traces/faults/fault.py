"""The cause of a failure as data, and what a check needs to word it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import torch

from ....shapes import format_shape
from ....tracing.flow import Operation, Scope, Value


class Axis(NamedTuple):
    """The size of one axis of a tensor."""

    value: Value
    axis: int

    @property
    def size(self) -> int:
        return self.value.shape[self.axis]


class Setting(NamedTuple):
    """An argument that a layer was made with, such as `in_features`."""

    scope: Scope
    name: str


class DTypeOf(NamedTuple):
    value: Value


class Tensor(NamedTuple):
    """A tensor as a whole."""

    value: Value


Cause: TypeAlias = Axis | Setting | DTypeOf | Tensor


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    causes: tuple[Cause, ...] = ()
    """What the message speaks of. Each gets a note that says where it came from."""
    help: str = ""
    change: tuple[Cause, object] | None = None
    """A size of a layer's, and the value that would fit. It is offered after `help`."""


@dataclass
class Scene:
    """What a check knows beyond its operation. Without the rest of a trace, shapes are numbers and there is no name."""

    layer: str = ""
    """What messages call the layer or the function that failed."""
    id_ranges: Mapping[Value, tuple[int, int]] = field(default_factory=dict)

    def shape(self, value: Value) -> str:
        return format_shape(value.shape)

    def size(self, value: Value, axis: int) -> str:
        return str(value.shape[axis])


def setting(operation: Operation, name: str, weight: Value | None, axis: int) -> Cause:
    """The layer's argument if it has one of this name, or else the axis of its weight."""
    if weight is None or name in vars(operation.scope.module):
        return Setting(operation.scope, name)
    return Axis(weight, axis)


def dtype_word(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def values(*arguments: object) -> bool:
    """Whether all are tensors. A check leaves any other call to PyTorch."""
    return all(isinstance(argument, Value) for argument in arguments)

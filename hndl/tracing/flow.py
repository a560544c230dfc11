"""What one run of a module did, as plain data: its module calls, its operations, and the tensors between them.

`flow_recorder.record_flow` makes a `Flow`. It holds no activations, only their shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import nn

Source: TypeAlias = Literal["input", "parameter", "buffer", "attribute", "operation", "outside"]


class Place(NamedTuple):
    """A line of code that is neither PyTorch's nor HNDL's."""

    file: str
    line: int
    function: str


@dataclass(eq=False, slots=True)
class Value:
    """A tensor at one moment. An operation that changes a tensor in place makes a new value."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    source: Source
    """An `attribute` is a tensor that a module holds unregistered. An `outside` one came by no way that was seen."""
    name: str = ""
    """The name of an input, or the path of a parameter, buffer or attribute. A tied one has its first path."""
    producer: Operation | None = field(default=None, repr=False)
    before_write: Value | None = field(default=None, repr=False)
    """If `producer` changed this tensor by writing to another view of its memory: the value until then."""


@dataclass(eq=False, slots=True)
class Operation:
    """One call of a PyTorch function, method or operator. Its arguments have a `Value` in place of each tensor."""

    name: str
    """As `FunctionCall.name`."""
    function: Callable[..., Any] = field(repr=False)
    args: tuple[Any, ...] = field(repr=False)
    kwargs: Mapping[str, Any] = field(repr=False)
    scope: Scope = field(repr=False)
    place: Place | None
    index: int
    """Its position in `Flow.operations`."""
    result: Any = field(default=None, repr=False)
    """What it returned, with values for tensors. For `x[i] = y` it is the new value of `x`."""
    macs: int = 0
    in_place: bool = False
    grad_enabled: bool = True
    has_custom_backward: bool = False
    """Whether it ran inside a `torch.autograd.Function`."""
    error: Exception | None = None
    _inputs: tuple[Value, ...] | None = field(default=None, init=False, repr=False)

    def argument(self, position: int, keyword: str, default: object = None) -> Any:
        """An argument, whether it was passed by position or by keyword."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)

    @property
    def inputs(self) -> list[Value]:
        if self._inputs is None:  # they are asked for many times, and the arguments never change
            self._inputs = tuple(values_in((self.args, self.kwargs)))
        return list(self._inputs)

    @property
    def outputs(self) -> list[Value]:
        """It is empty for an operation that failed, or that hands a tensor's contents to Python, as `item` does."""
        return [self.result] if isinstance(self.result, Value) else list(values_in(self.result))


@dataclass(eq=False, slots=True)
class Scope:
    """One call of one module. Its arguments and result have a `Value` in place of each tensor."""

    path: str
    module: nn.Module = field(repr=False)
    parent: Scope | None = field(repr=False)
    place: Place | None
    """Where it was called."""
    args: tuple[Any, ...] = field(default=(), repr=False)
    kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    steps: list[Scope | Operation] = field(default_factory=list, repr=False)
    """What it did itself, in order."""
    result: Any = field(default=None, repr=False)
    returned: bool = False

    @property
    def inputs(self) -> list[Value]:
        return list(values_in((self.args, self.kwargs)))

    @property
    def outputs(self) -> list[Value]:
        return list(values_in(self.result))

    def operations(self) -> Iterator[Operation]:
        """Its operations and those of the calls inside it, in order."""
        for step in self.steps:
            if isinstance(step, Operation):
                yield step
            else:
                yield from step.operations()

    def lineage(self) -> Iterator[Scope]:
        """This call, and then each one around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


@dataclass(eq=False)
class Flow:
    """A run, as far as it came."""

    root: Scope
    operations: list[Operation] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    """All module calls, in the order in which they started. The root is the first."""
    error: Exception | None = None
    """What the module raised."""
    macs_are_complete: bool = True

    @property
    def failed_operation(self) -> Operation | None:
        """The operation that raised `error`, unless the module's own code did."""
        if self.error is None:
            return None
        return next((operation for operation in reversed(self.operations) if operation.error is self.error), None)


def values_in(holder: object) -> Iterator[Value]:
    """Every value in nested tuples, lists and dicts, in order."""
    if isinstance(holder, Value):
        yield holder
    elif isinstance(holder, (tuple, list)):
        for item in holder:
            if isinstance(item, Value):
                yield item
            elif item is not None and not isinstance(item, (int, float)):
                yield from values_in(item)
    elif isinstance(holder, dict):
        for item in holder.values():
            yield from values_in(item)

"""Work out the values of a tensor on the meta device, by running again just the operations that led to it.

Most code that reads values reads cheap ones: a mask, a table of positions, a counter. Those need no weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ...tracing.flow import Operation, Value, values_in
from ...tracing.meta import CPU
from ...tracing.tensors import all_tensors

_MOST_ELEMENTS = 2**24
_MOST_WEIGHTS = 1024
"""A small parameter, such as a temperature, may be read. What follows from a larger one is an activation."""

# These take only the shape or the dtype of the argument at this position.
_SHAPE_ONLY = {"to": 1, "type_as": 1, "expand_as": 1, "view_as": 1, "reshape_as": 1}
_SHAPE_ONLY |= {f"{fill}_like": 0 for fill in ("zeros", "ones", "empty", "full", "rand", "randn", "randint")}
_SHAPE_ONLY |= {f"new_{fill}": 0 for fill in ("zeros", "ones", "empty", "full", "tensor")}


def compute(wanted: Value, sources: Mapping[Value, torch.Tensor]) -> torch.Tensor | None:
    """The values on the CPU, or `None` if they rest on something that is unknown or large.

    Args:
        wanted: A value of a flow.
        sources: The real tensors of the inputs, parameters and buffers that have some. They are only read.
    """
    history = _history(wanted, sources)
    if history is None:
        return None
    tensors = {value: sources[value].detach().to(CPU, copy=True) for value in history if value.producer is None}
    operations = {value.producer for value in history if value.producer}
    try:
        for operation in sorted(operations, key=lambda operation: operation.index):
            _repeat(operation, tensors)
    except Exception:  # it may use a tensor in a way that was not recorded, such as in a slice's bounds
        return None
    return tensors.get(_memory_of(wanted))


def missing_sources(wanted: Value, sources: Mapping[Value, torch.Tensor]) -> list[Value]:
    """The inputs and weights that keep `compute` from giving this value."""
    return [value for value in _ancestry([wanted]) if value.producer is None and not _is_cheap(value, sources)]


def _history(wanted: Value, sources: Mapping[Value, torch.Tensor]) -> list[Value] | None:
    history = []
    for value in _ancestry([wanted]):
        if not _is_cheap(value, sources):
            return None
        history.append(value)
    return history


def _is_cheap(value: Value, sources: Mapping[Value, torch.Tensor]) -> bool:
    most = _MOST_WEIGHTS if value.source == "parameter" else _MOST_ELEMENTS
    return math.prod(value.shape) <= most and (value.producer is not None or value in sources)


def _ancestry(values: list[Value]) -> Iterable[Value]:
    """These values and all that they were computed from, nearest first."""
    seen = set(values)
    for value in values:
        yield value
        earlier = _operands(value.producer) if value.producer else []
        for other in [*earlier, value.before_write]:
            if other is not None and other not in seen:
                seen.add(other)
                values.append(other)


def _operands(operation: Operation) -> list[Value]:
    ignored = _SHAPE_ONLY.get(operation.name)
    args = [argument for position, argument in enumerate(operation.args) if position != ignored]
    return list(values_in((args, operation.kwargs)))


def _memory_of(value: Value) -> Value:
    """A write through a view changes the very tensor that held the earlier value, as it does again here."""
    while value.before_write is not None:
        value = value.before_write
    return value


def _repeat(operation: Operation, tensors: dict[Value, torch.Tensor]) -> None:
    def real(argument: Any) -> Any:
        if isinstance(argument, Value):
            known = tensors.get(_memory_of(argument))
            return torch.zeros((), dtype=argument.dtype).expand(argument.shape) if known is None else known
        if isinstance(argument, torch.device):
            return CPU
        if isinstance(argument, tuple | list):
            return type(argument)(map(real, argument))
        return argument

    args = real(operation.args)
    kwargs = {name: CPU if name == "device" else real(argument) for name, argument in operation.kwargs.items()}
    if operation.name in ("to", "cuda", "cpu"):
        result = args[0].to(operation.result.dtype)
    else:
        result = operation.function(*args, **kwargs)
    tensors.update(zip(operation.outputs, all_tensors(args[0] if result is None else result)))

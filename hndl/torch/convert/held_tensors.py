"""Write the step that holds a bare parameter or a fixed tensor: `parameter`, `constant` or `buffer`."""

from __future__ import annotations

from typing import Any

import torch

from ...tracing.flow import Value
from .emitter import Emitter
from .runs import Runs
from .steps import Dimension, Several, Weight, Wire
from .subject import is_uniform
from .views import COPIES, VIEWS


def hold(emitter: Emitter, runs: Runs, value: Value, shape: tuple[int, ...], anchor: Wire) -> Wire:
    """The value in this shape, whose first axis is the batch of `anchor`."""
    own_shape = shape[1:] or (1,)  # the operators have at least one axis after the batch
    arguments: dict[str, Any] = {"shape": Several(own_shape)}
    dtype = value.dtype
    table = None
    if value.source == "parameter":
        op = "parameter"
    elif is_uniform(table := runs.table(value)):
        op = "constant"
        arguments["value"] = emitter.finite(float(table.flatten()[0]))
        dtype = torch.float32
    else:
        op = "buffer"
        arguments["dtype"], dtype = _buffer_dtype(dtype)

    dimensions = [anchor.dimensions[0], *(Dimension() for _ in own_shape)]
    wire = emitter.emit(op, [anchor], arguments, shape=(shape[0], *own_shape), dimensions=dimensions, dtype=dtype)
    assert wire.step
    if op == "parameter":
        wire.step.weights = {"weight": Weight(value.name)}
    if op == "buffer":
        wire.step.table = table
    if op != "constant":
        wire.step.path = _state_name(value)
    if len(shape) == 1:
        wire = emitter.emit("squeeze", [wire], {"dim": Several((1,))}, shape=shape)
    return emitter.cast(wire, value.dtype)


def _buffer_dtype(dtype: torch.dtype) -> tuple[str, torch.dtype]:
    """The nearest that `buffer` has, with its name there."""
    if dtype.is_floating_point:
        return "compute", torch.float32
    return ("bool", torch.bool) if dtype == torch.bool else ("int64", torch.int64)


def _state_name(value: Value) -> str:
    """The path of the parameter or buffer that it is, or is a view of."""
    while value.producer and value.producer.name in (*VIEWS, *COPIES, "getitem", "expand"):
        value = value.producer.inputs[0]
    return value.name

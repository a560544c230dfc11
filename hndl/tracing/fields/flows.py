"""Make one program of a whole flow. Each different operation runs again on the meta device, to show its kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ...isolation.silence import warnings_ignored
from ..flow import Flow, Operation, Value
from ..macs import FastMacCounter
from ..meta import META
from ..tensors import all_tensors
from . import steps
from .programs import Assembler, Program, program_of
from .rules import Step

_UNCHANGING = frozenset(["to", "cpu", "cuda", "type", "type_as", "pin_memory", "contiguous", "data", "requires_grad"])
_RECURRENT = frozenset(["lstm", "gru", "rnn_tanh", "rnn_relu"])
_SLIDING = ("conv", "pool", "interpolate", "upsample", "shuffle")


class _Spec(NamedTuple):
    """Stands for a tensor among an operation's arguments."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def may_slide(flow: Flow) -> bool:
    """Whether it may have a convolution, a pool or a resizing. This is much quicker to tell than its program."""
    names = {operation.name for operation in flow.operations}
    return any(word in name for name in names for word in _SLIDING)


def program_of_flow(flow: Flow, inputs: Sequence[Value], outputs: Sequence[Value]) -> Program:
    """A program from the fields of some values to those of others."""
    assembler = Assembler(inputs, key_of=lambda value: value)
    registers = assembler.registers

    def register_of(value: Value) -> int | None:
        if value not in registers and value.before_write and value.producer:  # a part of it was overwritten
            involved = [value.before_write, *value.producer.inputs]
            for each in involved:
                register_of(each)
            registers[value] = assembler.add(Step(steps.unknown, involved))
        return registers.get(value)

    for operation in flow.operations:
        operands = operation.inputs
        given = [register_of(value) for value in operands]
        results = operation.outputs
        if not results or given.count(None) == len(given):
            continue
        if step := _direct_step(operation):
            registers.update(dict.fromkeys(results, assembler.add(step)))
        elif program := _program_of_operation(operation):
            registers.update(zip(results, assembler.add_program(program, given)))
        else:
            registers.update(dict.fromkeys(results, assembler.add(Step(steps.unknown, operands))))
        if operation.name in _RECURRENT:
            registers.update(_recurrent(operation, assembler))
    return assembler.program([register_of(value) for value in outputs])


def _direct_step(operation: Operation) -> Step | None:
    """For the operations that are not run again."""
    name = operation.name
    # In training a batch norm mixes all pixels a little. By custom that is no part of a receptive field.
    keeps_statistics = name == "batch_norm" and any(value.source == "buffer" for value in operation.inputs)
    if name in _UNCHANGING or keeps_statistics:
        return Step(steps.join, operation.inputs[:1])
    if name in _RECURRENT or name == "torchscript":
        return Step(steps.unknown, operation.inputs)
    return None


def _recurrent(operation: Operation, assembler: Assembler) -> dict[Hashable, int | None]:
    """Each step of the output may read the whole sequence, and so do the final states. Packed input is unknown."""
    x = operation.args[0]
    if len(x.shape) != 3:
        return {}
    dims = (-2 if operation.args[8] else -3, -1)
    output, *states = operation.outputs
    final = assembler.add(Step(steps.mix, [x], ((-3, -2, -1),)))
    over_time = Step(steps.spread, [Step(steps.mix, [x], ((-1,),))], (dims,))
    return {output: assembler.add(over_time), **dict.fromkeys(states, final)}


def _program_of_operation(operation: Operation) -> Program | None:
    try:
        args = _frozen(operation.args)
        kwargs = tuple((name, _frozen(value)) for name, value in operation.kwargs.items())
        return _replayed(operation.function, args, kwargs)
    except TypeError:  # an argument cannot be hashed
        return None


def _frozen(item: Any) -> Any:
    """With its type, since `x[1]` is not `x[True]`, nor `x[[0, 1]]` `x[0, 1]`."""
    if isinstance(item, Value):
        return _Spec(item.shape, item.dtype)
    if isinstance(item, tuple | list):
        return (list if isinstance(item, list) else tuple, tuple(map(_frozen, item)))
    if isinstance(item, slice):
        return (slice, (_frozen(item.start), _frozen(item.stop), _frozen(item.step)))
    return (type(item), item)


@functools.lru_cache(maxsize=4096)
def _replayed(function: Callable[..., Any], args: Any, kwargs: Any) -> Program | None:
    inputs: list[torch.Tensor] = []

    def thawed(item: Any) -> Any:
        if isinstance(item, _Spec):
            inputs.append(torch.empty(item.shape, dtype=item.dtype, device=META))
            return inputs[-1]
        kind, contents = item
        if kind is slice:
            return slice(*map(thawed, contents))
        return kind(map(thawed, contents)) if kind in (tuple, list) else contents

    counter = FastMacCounter(keeps_kernels=True)
    try:
        with torch.inference_mode(False), torch.no_grad(), warnings_ignored():
            arguments = thawed(args)
            options = {name: META if name == "device" else thawed(value) for name, value in kwargs}
            with counter:
                result = function(*arguments, **options)
        return program_of(counter.kernels, inputs, list(all_tensors(inputs[0] if result is None else result)))
    except Exception:  # it needs values
        return None

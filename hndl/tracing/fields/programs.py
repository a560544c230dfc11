"""A layer's effect on fields, as a list of steps that is made once from the kernels that it ran."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from ..tensors import all_tensors
from . import steps
from .reach import Unknown
from .rules import Kernel, Step, rule_for
from .steps import UNKNOWN, Field

Fields = tuple[Field | None, ...]
Instruction = tuple[Callable[..., Field], tuple[int | None, ...], tuple[Any, ...]]
"""A function of `steps`, the registers of its operands, and its settings. Its result gets the next register."""

_MOST_CACHED_BYTES = 2**26
"""The fields of a long recording take megabytes each."""


class Program:
    """The first registers hold the inputs' fields. `None` is the register of what depends on no input."""

    def __init__(self, instructions: tuple[Instruction, ...], outputs: tuple[int | None, ...]) -> None:
        self.instructions = instructions
        self.outputs = outputs
        self.slides = any(function is steps.slide and settings[1] for function, _, settings in instructions)
        """Whether it has a convolution, a pool or a resizing."""


_interned = functools.lru_cache(maxsize=4096)(Program)


@functools.lru_cache(maxsize=4096)
def run(program: Program, inputs: Fields) -> Fields:
    """The fields of the outputs. Fields are compared by identity, so each step's result is cached too."""
    registers = list(inputs)
    for function, operands, settings in program.instructions:
        fields = tuple([None if operand is None else registers[operand] for operand in operands])
        registers.append(_apply(function, fields, settings))
    return tuple(None if output is None else registers[output] for output in program.outputs)


@functools.lru_cache(maxsize=2048)
def _apply(function: Callable[..., Field], fields: Fields, settings: tuple[Any, ...]) -> Field | None:
    if not any(fields):
        return None
    if UNKNOWN in fields:
        return UNKNOWN
    try:
        field = steps.interned(function(fields, *settings))
    except (Unknown, ValueError, IndexError):  # NumPy's errors are for an empty tensor, or one of no dimensions
        return UNKNOWN
    if steps.bytes_in_use() > _MOST_CACHED_BYTES:
        run.cache_clear()
        _apply.cache_clear()
    return field


class Assembler:
    """Takes steps in order. A tensor goes by any key, such as its id."""

    def __init__(self, inputs: Sequence[Hashable], key_of: Callable[[Any], Hashable] = id) -> None:
        self.registers: dict[Hashable, int | None] = {key: register for register, key in enumerate(inputs)}
        self._key_of = key_of
        self._first = len(inputs)
        self._instructions: list[Instruction] = []

    def add(self, step: Any) -> int | None:
        """The register of a step's result, or of a tensor."""
        if type(step) is not Step:
            return self.registers.get(self._key_of(step))
        return self._instruction(step.function, tuple([self.add(item) for item in step.operands]), step.settings)

    def add_program(self, program: Program, inputs: Sequence[int | None]) -> list[int | None]:
        """Take all steps of another program, whose inputs are in these registers, and return those of its outputs."""
        registers = list(inputs)

        def moved(register: int | None) -> int | None:
            return None if register is None else registers[register]

        for function, operands, settings in program.instructions:
            registers.append(self._instruction(function, tuple(map(moved, operands)), settings))
        return list(map(moved, program.outputs))

    def _instruction(
        self, function: Callable[..., Field], operands: tuple[int | None, ...], settings: tuple[Any, ...]
    ) -> int | None:
        present = set(operands) - {None}
        if not present or (function is steps.join and len(present) == 1):
            return next(iter(present), None)
        self._instructions.append((function, operands, settings))
        return self._first + len(self._instructions) - 1

    def program(self, outputs: Sequence[int | None]) -> Program:
        return _interned(tuple(self._instructions), tuple(outputs))


def program_of(
    kernels: Sequence[tuple[Any, ...]], inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> Program:
    """`kernels` are the calls that led from the inputs to the outputs, each with the fields of a `Kernel`."""
    assembler = Assembler([id(tensor) for tensor in inputs])
    views: dict[int, list[int]] = {}
    for call in map(Kernel._make, kernels):
        results = [call.result] if isinstance(call.result, torch.Tensor) else list(all_tensors(call.result))
        if not results:
            continue
        if call.function is torch.ops.aten.copy_.default:  # fake tensors give another object for the one written to
            results = [call.x]
        try:
            made = rule_for(call.function)(call)
        except Exception:  # an unusual form of a kernel must cost only the field, and not the MACs that go with it
            made = Step(steps.unknown, list(all_tensors(call.args)))
        if isinstance(made, list):
            registers = [assembler.add(step) for step in made]
        else:
            registers = [None if made is None else assembler.add(made)] * len(results)
        for tensor, register in zip(results, registers):
            owner = tensor if tensor._base is None else tensor._base
            if tensor is not owner:
                views.setdefault(id(owner), []).append(id(tensor))
            if call.function._schema.is_mutable and register != assembler.registers.get(id(tensor)):
                # A write also changes a part of every other view of that memory.
                unknown = assembler.add(Step(steps.unknown, list(all_tensors(call.args))))
                assembler.registers.update(dict.fromkeys([id(owner), *views.get(id(owner), ())], unknown))
            assembler.registers[id(tensor)] = register
    return assembler.program([assembler.registers.get(id(tensor)) for tensor in outputs])

"""Add steps to the config that is being written."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...tracing.flow import Scope
from .steps import Dimension, Step, Unsayable, Weight, Wire


class Emitter:
    """Each new step belongs to the module call `scope`, and comes from the operation at `position_in_run`."""

    def __init__(self, scope: Scope, dtype: torch.dtype) -> None:
        self.steps: list[Step] = []
        self.scope = scope
        self.position_in_run = -1
        self._dtype = dtype
        self._serials = itertools.count()
        self._before_exact_cast: dict[Wire, Wire] = {}

    def add_step(self, op: str, inputs: Sequence[Wire], arguments: Mapping[str, Any]) -> Step:
        step = Step(op, list(inputs), dict(arguments), self.scope, (self.position_in_run, next(self._serials)))
        self.steps.append(step)
        return step

    def add_output(
        self,
        step: Step,
        shape: Sequence[int],
        dtype: torch.dtype,
        dimensions: Sequence[Dimension] | None = None,
    ) -> Wire:
        wire = Wire(tuple(shape), dtype, tuple(dimensions or (Dimension() for _ in shape)), step)
        step.outputs.append(wire)
        return wire

    def emit(
        self,
        op: str,
        inputs: Sequence[Wire],
        arguments: Mapping[str, Any] | None = None,
        *,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        dimensions: Sequence[Dimension] | None = None,
        sets: Mapping[int, str] | None = None,
        weights: Mapping[str, Weight] | None = None,
        ports: Sequence[str] = (),
    ) -> Wire:
        """Add a step with one output, which by default is like its first input.

        Args:
            op: The operator.
            inputs: Its tensors.
            arguments: Its other arguments, by name.
            shape: Of the output, with the batch first.
            dtype: Of the output.
            dimensions: Of the output. By default an axis that keeps its size keeps its dimension.
            sets: The axes whose size the step decides, even if it stays the same here, each with its letter.
            weights: Where its parameters and buffers come from.
            ports: The keywords of its last inputs.
        """
        first = inputs[0]
        shape = tuple(first.shape if shape is None else shape)
        step = self.add_step(op, inputs, arguments or {})
        step.ports = tuple(ports)
        step.weights = dict(weights or {})
        if step.weights:
            step.path = _owner_path(next(iter(step.weights.values())).path)
        return self.add_output(
            step, shape, dtype or first.dtype, dimensions or list(_dimensions(inputs, shape, sets or {}))
        )

    def cast_back(self, wire: Wire, dtype: torch.dtype) -> Wire:
        """For whole numbers that an operator took as floats. Whoever needs floats again gets those."""
        result = self.cast(wire, dtype)
        self._before_exact_cast[result] = wire
        return result

    def cast(self, wire: Wire, dtype: torch.dtype) -> Wire:
        for candidate in (wire, self._before_exact_cast.get(wire, wire)):
            if candidate.dtype == dtype:
                return candidate
        name = "compute" if dtype == torch.float32 else str(dtype).removeprefix("torch.")
        if name not in ("compute", "float64", "int64", "int32", "bool"):
            raise Unsayable(f"calculates in {name}")
        return self.emit("cast", [wire], {"dtype": name}, dtype=dtype)

    def finite(self, number: float) -> float:
        """A config has no infinity. Before a softmax, where they are used, the dtype's largest number does as well."""
        if number != number:
            raise Unsayable("uses NaN as a number")
        largest = 6e4 if self._dtype == torch.float16 else 3e38
        return max(-largest, min(number, largest))


def _dimensions(inputs: Sequence[Wire], shape: Sequence[int], sets: Mapping[int, str]) -> Iterator[Dimension]:
    alike = [wire for wire in inputs if wire.rank == len(shape)]
    for axis, size in enumerate(shape):
        copied = [wire.dimensions[axis] for wire in alike if wire.shape[axis] == size]
        if axis in sets:
            yield Dimension(sets[axis])
        elif copied:
            yield min(copied, key=lambda dimension: dimension.serial)
        else:
            yield Dimension(alike[0].dimensions[axis].letter if alike else "n")


def _owner_path(path: str) -> str:
    """A layer is named after the module that holds its weight, unless the weight has a name of its own."""
    owner, _, name = path.rpartition(".")
    is_usual = name.startswith(("weight", "bias", "running_", "in_proj"))
    return owner if is_usual else path

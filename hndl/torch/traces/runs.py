"""Run a copy of a module: without values if that can be done, and at the sizes that show which axes are free."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from ...isolation.python_generators import python_generators_kept
from ...isolation.randomness import own_randomness, own_seeding
from ...isolation.silence import warnings_ignored
from ...tracing.flow import Flow
from ...tracing.meta import CPU, META
from ...tracing.tensors import all_tensors
from ..example_inputs import ExampleInputs, ExampleTensor
from .copies import WorkingCopy
from .faults.explaining import has_known_cause
from .recording import TraceRecorder
from .valueless import ValuelessRecorder


@dataclass(frozen=True)
class Run:
    """One call of a copy of the module."""

    recorder: TraceRecorder
    sizes: Mapping[str, int]
    uses_gradients: bool = False

    @property
    def flow(self) -> Flow:
        return self.recorder.flow

    @property
    def has_values(self) -> bool:
        return self.recorder.working.has_values

    @property
    def progress(self) -> float:
        """How far it came, for comparing two runs of one module."""
        return len(self.flow.operations) if self.flow.error else float("inf")


@dataclass(frozen=True)
class Runs:
    """The run to show, and for each free axis a run at another size of it."""

    main: Run
    others: Mapping[str, Run] = field(default_factory=dict)
    worked_at: int | None = None
    """A batch size at which the module ran, although it fails at that of `main`."""
    untrainable: Run | None = None
    """The run at a given batch of 1, if that failed only because a batch norm cannot train on one example."""


def run_at_several_sizes(module: nn.Module, examples: ExampleInputs) -> Runs:
    """An axis at whose other size the module fails earlier is not free, and has no run in the result."""
    main = first_run(module, examples)
    others = {}
    worked_at = None
    untrainable = None
    if batch := examples.batch:
        other = _resized(module, examples, main, batch)
        if main.sizes[batch] == 1 and _needs_several_examples(main) and not other.flow.error:
            untrainable = main
            main = _to_show(module, examples, other)
            other = _resized(module, examples, main, batch)
        elif examples.batch_is_named and _differ(main, other) and not examples.has_values:
            # At a batch of 2, a wrong size may fit by chance, and a layer that works on groups of examples may not fit.
            larger = _resized(module, examples, other, batch)
            if not _differ(other, larger):
                worked_at = None if main.flow.error else main.sizes[batch]
                main = _to_show(module, examples, other)
                other = larger
        if other.progress >= main.progress:
            others[batch] = other
    for name in examples.sizes:
        if name != examples.batch:
            other = _resized(module, examples, main, name)
            if other.progress < main.progress:  # it may have a largest length
                other = _again(module, examples, main, {name: main.sizes[name] // 2})
            if other.progress >= main.progress:
                others[name] = other
    return Runs(main, others, worked_at, untrainable)


def first_run(module: nn.Module, examples: ExampleInputs) -> Run:
    """A run at the examples' own sizes, in the cheapest way that the module allows."""
    run = run_once(module, examples, examples.sizes, has_values=False)
    if run.flow.error and "grad" in str(run.flow.error):  # its forward takes a derivative
        run = run_once(module, examples, examples.sizes, has_values=False, uses_gradients=True)
    if run.flow.error and can_have_values(module, examples) and not has_known_cause(run.recorder):
        return run_once(module, examples, examples.sizes, has_values=True, uses_gradients=run.uses_gradients)
    return run


def can_have_values(module: nn.Module, examples: ExampleInputs) -> bool:
    return examples.has_values and not any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers()))


def run_once(
    module: nn.Module,
    examples: ExampleInputs,
    sizes: Mapping[str, int],
    *,
    has_values: bool,
    uses_gradients: bool = False,
    nested: bool = True,
) -> Run:
    """Whatever the module raises is in the run's flow. The module and every random generator stay as they are."""
    with (
        own_randomness(seed=0) if has_values else own_seeding(seed=0),
        python_generators_kept(),
        warnings_ignored(),
        torch.inference_mode(False),
        torch.set_grad_enabled(uses_gradients),
    ):
        working = WorkingCopy(module, has_values=has_values)
        if working.is_lazy:  # its first call makes its weights, which is no part of what it computes
            _record(working, examples, sizes, nested=False)
        return Run(_record(working, examples, sizes, nested=nested), sizes, uses_gradients)


def _record(working: WorkingCopy, examples: ExampleInputs, sizes: Mapping[str, int], *, nested: bool) -> TraceRecorder:
    recorder: TraceRecorder
    if working.has_values:
        device = next((parameter.device for parameter in working.module.parameters()), None)
        args, kwargs = examples.make(sizes, device)
        recorder = TraceRecorder(working, nested=nested)
    else:
        args, kwargs = examples.make(sizes, META)
        makers = map(functools.partial(_values_of, examples, sizes), examples.tensors)
        known = {id(tensor): maker for tensor, maker in zip(all_tensors((args, kwargs)), makers) if maker}
        recorder = ValuelessRecorder(working, known, nested=nested)
    recorder.run([own_argument(item) for item in args], {name: own_argument(item) for name, item in kwargs.items()})
    return recorder


def _values_of(
    examples: ExampleInputs, sizes: Mapping[str, int], example: ExampleTensor
) -> Callable[[], torch.Tensor] | None:
    """Ids and masks that were given as shapes are taken to be ones, which hide nothing and are in every table."""
    if example.given is not None and not example.given.is_meta:
        return lambda: replace(examples, args=(example,), kwargs={}).make(sizes, CPU)[0][0]
    if example.dtype is None or example.dtype.is_floating_point or example.dtype.is_complex:
        return None

    def ones() -> torch.Tensor:
        values = torch.ones(example.sized(sizes), dtype=example.dtype, device=CPU)
        if example.has_padding:
            values[..., 1:][..., -1:] = 0  # a single token stays
        return values

    return ones


def own_argument(argument: Any) -> Any:
    """An object that the module may fill, such as a cache of keys and values, is passed as a copy."""
    is_holder = hasattr(argument, "__dict__") and not callable(argument) and not isinstance(argument, torch.Tensor)
    if is_holder and not isinstance(argument, Mapping | tuple):
        with contextlib.suppress(Exception):  # what cannot be copied is passed as it is
            return copy.deepcopy(argument)
    return argument


def _resized(module: nn.Module, examples: ExampleInputs, like: Run, name: str) -> Run:
    """Doubling keeps a size divisible by whatever it was. Values take time, so those get a small batch."""
    size = like.sizes[name]
    return _again(module, examples, like, {name: 2 if like.has_values and size > 2 else 2 * size})


def _again(module: nn.Module, examples: ExampleInputs, like: Run, changed: Mapping[str, int]) -> Run:
    """A run to compare with. Only its operations are needed, so the calls of submodules are not recorded."""
    sizes = {**like.sizes, **changed}
    return run_once(
        module, examples, sizes, has_values=like.has_values, uses_gradients=like.uses_gradients, nested=False
    )


def _to_show(module: nn.Module, examples: ExampleInputs, like: Run) -> Run:
    """The same run, with the calls of submodules."""
    return run_once(module, examples, like.sizes, has_values=like.has_values, uses_gradients=like.uses_gradients)


def _needs_several_examples(run: Run) -> bool:
    operation = run.flow.failed_operation
    return operation is not None and operation.name == "batch_norm"


def _differ(first: Run, second: Run) -> bool:
    """Whether they end at different places."""
    return first.progress != second.progress

"""One of the things that are compared: a plan, a model, a trace or a run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...caching import cached_property
from ...description import Description
from ...errors import HNDLError
from ...plan import Analysis, ResolvedPlan
from ...render.runs import Learning
from ...torch import Conversion, Model, Profile, Run, Trace, build
from ...torch.costs import profile
from ...torch.describe import describe, typical_sizes
from ...torch.example_inputs import ExampleInputs, ExampleTensor
from ...torch.fitting.run import learning_of
from ...torch.memory_use.settings import read_settings
from ...torch.model import built_state, input_dtype
from ...torch.plan_memory import memory_of_model
from ...torch.runtime.free_axes import batch_axes, concrete
from ...torch.traces import description_of
from ...tracing.wrappers import inside_wrappers


@dataclass(eq=False)
class Contender:
    """It has a plan, with a model if that is built; or else a trace; or, for a run that never started, neither."""

    plan: ResolvedPlan | None = None
    model: Model | None = None
    trace: Trace | None = None
    learning: Learning | None = None
    example: ExampleInputs | None = None
    """For a run of a model, a batch of its data, which gives the free axes their sizes."""

    @cached_property
    def description(self) -> Description:
        if self.plan:
            return describe(self.plan, built_state(self.model) if self.model else None, macs=False, insides=False)
        return description_of(self.trace) if self.trace else Description()

    def sizes(self, batch_size: int) -> dict[str, int]:
        """A size for each free axis."""
        if self.plan is None:
            usual = dict(self.description.sizes)
            return usual | dict.fromkeys(list(usual)[:1], batch_size)
        sizes = typical_sizes(self.plan)
        for port, tensor in zip(self.plan.inputs, self.example.tensors if self.example else ()):
            given = zip(port.shape or (), tensor.shape)
            sizes |= {str(name): size for name, size in given if name in sizes and isinstance(size, int)}
        return sizes | dict.fromkeys(batch_axes(self.plan), batch_size)

    def costs(self, batch_size: int) -> Profile | None:
        if self.plan:
            modules = built_state(self.model).modules if self.model else None
            return profile(self.plan, self.sizes(batch_size), modules=modules)
        return self.trace.profile(**self.sizes(batch_size)) if self.trace else None

    def peak_memory(self, batch_size: int, optimizer: str | None) -> int | None:
        with contextlib.suppress(HNDLError):  # one network that cannot be estimated leaves the other figures
            sizes: dict[str, Any] = self.sizes(batch_size)
            if self.model:  # it may have been frozen or cast since it was built
                settings = read_settings(optimizer, None, None, recomputes=False, usual=self.model.device)
                return memory_of_model(self.model, sizes, settings, given=sizes).peak
            if estimator := self.plan or self.trace:
                return estimator.memory(optimizer=optimizer, **sizes).peak
        return None

    def runnable(self, batch_size: int) -> tuple[nn.Module, Callable[[], Any]] | None:
        """The module, and a function that calls it on noise. A plan is built for that."""
        if self.trace:
            module = self.trace._module
            examples = self.trace._examples
            sizes = {examples.batch: batch_size} if examples.batch else {}
        elif self.plan:
            module = self.model or build(self.plan, "auto", initialization_seed=0)
            examples = self._inputs(batch_size)
            sizes = {}
        else:
            return None
        device = module.device if isinstance(module, Model) else next(module.parameters(), torch.empty(0)).device
        if device.type == "meta":
            return None
        args, kwargs = examples.make(sizes, device)
        return module, functools.partial(module, *args, **kwargs)

    def _inputs(self, batch_size: int) -> ExampleInputs:
        assert self.plan
        sizes = self.sizes(batch_size)
        tensors = []
        for port in self.plan.inputs:
            dtype = input_dtype(self.model, port) if self.model else getattr(torch, port.dtype or self.plan.dtype)
            tensors.append(ExampleTensor(concrete(port.shape, sizes) or (), dtype))
        return ExampleInputs(tuple(tensors), {}, {}, batch=None, batch_is_named=False)


def contender_of(item: object, name: str) -> Contender:
    item = inside_wrappers(item.model if isinstance(item, Conversion) else item)
    if isinstance(item, Run):
        learning = learning_of(item)
        if isinstance(item.model, Model):
            return Contender(item.model.plan, item.model, learning=learning, example=item._examples)
        return Contender(trace=Trace(item.model, item._examples) if item._examples else None, learning=learning)
    if isinstance(item, Model):
        return Contender(item.plan, item)
    if isinstance(item, Analysis | Trace) and (
        errors := [each for each in item.diagnostics if each.severity == "error"]
    ):
        raise HNDLError(errors[0].code, f"{name} does not fit: {errors[0].message}", help="display it to see why")
    if isinstance(item, Analysis | ResolvedPlan):
        return Contender(item.plan if isinstance(item, Analysis) else item)
    if isinstance(item, Trace):
        return Contender(trace=item)
    remedy = "pass plans, models, traces or runs"
    if isinstance(item, nn.Module):
        remedy = 'a module of your own needs its input\'s shape: pass trace(module, ("B", 3, 224, 224))'
    elif isinstance(item, list | tuple | dict):
        remedy = "pass its items: compare(*items), or compare(**items) for a dict"
    raise HNDLError("E_ARGUMENT", f"{name} is a {type(item).__name__}, which cannot be compared", help=remedy)

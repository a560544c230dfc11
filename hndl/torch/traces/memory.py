"""`trace.memory()`, and the copy of a module that a memory estimate runs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ...errors import HNDLError
from ...text import did_you_mean
from ...tracing.meta import CPU
from ...tracing.simulation import Simulation
from ...values import brief
from ..example_inputs import ExampleInputs, ExampleTensor, map_examples
from ..memory_use.estimate import Memory, Steps, estimate
from ..memory_use.settings import Settings
from ..memory_use.step import Subject, Usage, simulate_step
from ..runtime.recompute import Recompute, name_patterns
from .copies import Scripted, WorkingCopy
from .runs import own_argument


def memory_of_module(
    module: nn.Module,
    examples: ExampleInputs,
    sizes: Mapping[str, int],
    settings: Settings,
    recompute: Recompute = False,
    given: Collection[str] = (),
) -> Memory:
    """Estimate a step of any module. `sizes` has each free axis, and lacks the batch if that is not free."""

    def usage(sizes: Mapping[str, int]) -> Usage:
        return simulate_step(functools.partial(_subject, module, examples, sizes, recompute), settings)

    batch = examples.batch if examples.batch in sizes else None
    return estimate(Steps(usage, batch), sizes, settings, given)


def _subject(
    module: nn.Module, examples: ExampleInputs, sizes: Mapping[str, int], recompute: Recompute, simulation: Simulation
) -> Subject:
    all_sizes = {**examples.sizes, **sizes}

    def tensor_for(example: ExampleTensor) -> torch.Tensor:
        shape = example.sized(all_sizes)
        dtype = example.dtype or torch.get_default_dtype()

        def values() -> torch.Tensor:
            if example.given is None or example.given.is_meta:  # ones hide nothing, and are in every table
                return torch.ones(shape, dtype=dtype, device=CPU)
            return replace(examples, args=(example,), kwargs={}).make(all_sizes, CPU)[0][0]

        return simulation.input(shape, dtype, values)

    copied = SimulatedCopy(module, simulation).module
    for part in _recomputed(copied, recompute):
        part.forward = functools.partial(checkpoint, part.forward, use_reentrant=False)
    args = [own_argument(item) for item in map_examples(examples.args, tensor_for)]
    kwargs = {name: own_argument(item) for name, item in map_examples(dict(examples.kwargs), tensor_for).items()}
    return Subject(copied, args, kwargs)


class SimulatedCopy(WorkingCopy):
    """A copy whose tensors are fake, except for the counters, tables of indices and flags that code may read."""

    def __init__(self, module: nn.Module, simulation: Simulation) -> None:
        self._simulation = simulation
        super().__init__(module, has_values=False)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
            message = "memory cannot be estimated: the module holds a quantized, nested or sparse tensor"
            raise HNDLError("E_RUNTIME", message, help="measure a real step instead, with torch.profiler")
        if tensor.is_meta or tensor.requires_grad or tensor.dim() > 2:
            copied = self._simulation.fake(tensor.shape, tensor.dtype, tensor.stride())
        else:
            copied = self._simulation.input(tensor.shape, tensor.dtype, lambda: tensor.detach().to(CPU, copy=True))
        if isinstance(tensor, nn.Parameter):
            copied = nn.Parameter(copied, tensor.requires_grad)
        if notes := vars(tensor):  # some code keeps them on its parameters
            vars(copied).update({**notes, **vars(copied)})
        return copied

    def _module(self, module: nn.Module) -> nn.Module:
        copied = super()._module(module)
        if isinstance(copied, Scripted):
            message = "memory cannot be estimated: nothing inside a TorchScript module can be simulated"
            raise HNDLError("E_RUNTIME", message, help="pass the module as it was before torch.jit")
        return copied


def _recomputed(root: nn.Module, wanted: Recompute | None) -> list[Any]:
    """The submodules that `recompute=wanted` asks for. None lies inside another."""
    if wanted is None or wanted is False:
        return []
    if wanted is True:
        paths = list(_blocks(root, ""))
        if not paths:
            message = "recompute=True takes each block in an nn.Sequential or nn.ModuleList, but the module has none"
            raise HNDLError("E_ARGUMENT", message, help='name submodules instead: recompute=["encoder"]')
    else:
        known = [path for path, part in root.named_modules() if path and not isinstance(part, nn.ModuleList)]
        paths = []
        for pattern in name_patterns(wanted):
            matches = [path for path in known if fnmatchcase(path, pattern)]
            if not matches:
                message = f"recompute names {brief(pattern)}, but the module has no such submodule"
                raise HNDLError("E_NAME", message, help=did_you_mean(pattern, known, "submodules"))
            paths += matches
    outermost = [path for path in paths if not any(path.startswith(f"{other}.") for other in paths)]
    return list(dict.fromkeys(map(root.get_submodule, outermost)))


def _blocks(parent: nn.Module, prefix: str) -> Iterator[str]:
    """The paths of the outermost modules that stand in a list and have layers of their own."""
    for name, child in parent.named_children():
        is_listed = isinstance(parent, nn.Sequential | nn.ModuleList) and not isinstance(child, nn.ModuleList)
        if is_listed and next(child.children(), None) is not None:
            yield prefix + name
        else:
            yield from _blocks(child, f"{prefix}{name}.")

"""Run an architecture without weights or data, and write down what happened as plain data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..isolation.modes import DispatchMode, FakeTensors
from .backends.backend import CPU, META, Assembly, first_tensor, replace_tensors


class Call(NamedTuple):
    """One run of a submodule. `shape` is that of its first tensor, with the trace's batch size."""

    path: str
    kind: str
    shape: Sequence[int] | None


class Result(NamedTuple):
    shape: Sequence[int]
    dtype: str
    needs: Sequence[str]
    """The parameters and buffers whose values go into it."""
    trains: Sequence[str]
    """The parameters that get a gradient from it."""


@dataclass(frozen=True)
class Trace:
    calls: Sequence[Call]
    """In the order in which they finish."""
    results: Mapping[str, Result]
    """The outputs by name, or, if there were taps, the first result of each by path."""
    real_ids: bool = False
    """Whether it branches on its ids or its mask, so that it ran only with real ones."""

    def to_data(self) -> Any:
        return [self.calls, self.results, self.real_ids]

    @classmethod
    def of(cls, data: Any) -> Trace:
        calls, results, real_ids = data
        return cls([Call(*call) for call in calls], {name: Result(*found) for name, found in results.items()}, real_ids)


def stretch(traces: Mapping[int, Trace], length: int) -> Trace | None:
    """A text's trace at `length` from two by their lengths, if each result plainly has one entry a token or a text."""
    (short, first), (longer, second) = traces.items()

    def follow(one: Sequence[int] | None, other: Sequence[int] | None) -> list[int] | None:
        if one is None or other is None or len(one) != len(other) or (len(one) > 2 and one == other):
            return None
        sizes = [length if (a, b) == (short, longer) else a if a == b else 0 for a, b in zip(one, other)]
        return sizes if all(sizes) else None

    results = {
        name: result._replace(shape=shape)
        for name, result in first.results.items()
        if name in second.results and (shape := follow(result.shape, second.results[name].shape))
    }
    if results.keys() != first.results.keys() or [c.path for c in first.calls] != [c.path for c in second.calls]:
        return None
    calls = [a._replace(shape=follow(a.shape, b.shape)) for a, b in zip(first.calls, second.calls)]
    return Trace(calls, results, first.real_ids)


class RealMasks(DispatchMode):
    """Lets a real mask index a fake tensor."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.index.Tensor:
            args = (args[0], [part for index in args[1] for part in _positions(index)])
        return func(*args, **(kwargs or {}))


class PlainAttention(TorchFunctionMode):
    """Runs attention as the two products that it is on the meta device. The CPU's fused kernel hides its cost."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            return torch.ops.aten._scaled_dot_product_attention_math(*args, **(kwargs or {}))[0]
        return func(*args, **(kwargs or {}))


class _Flow(RealMasks):
    """Follows which of a module's tensors went into each storage. Autograd sees neither buffers nor indices."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        state = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
        self.names = [name for name, _ in state]
        self.bits: dict[StorageWeakRef, int] = {}
        for index, (_, tensor) in enumerate(state):
            for storage in _storages(tensor):
                self.bits[storage] = self.bits.get(storage, 0) | 1 << index

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if made := _storages(result):
            bits = self._bits((args, kwargs))
            for storage in made:
                self.bits[storage] = self.bits.get(storage, 0) | bits
        return result

    def _bits(self, value: Any) -> int:
        return functools.reduce(int.__or__, (self.bits.get(storage, 0) for storage in _storages(value)), 0)

    def sources(self, tensor: torch.Tensor) -> list[str]:
        bits = self._bits(tensor)
        return [name for index, name in enumerate(self.names) if bits >> index & 1]


def _positions(index: Any) -> Sequence[Any]:
    """A real mask as the positions that it picks, since a fake tensor cannot be indexed with a mask."""
    real = type(index) is torch.Tensor and index.dtype == torch.bool and not index.is_meta
    return index.nonzero(as_tuple=True) if real else [index]


def _storages(value: Any) -> list[StorageWeakRef]:
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided)
    return [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors]


def _trained_by(tensor: torch.Tensor, model: nn.Module) -> list[str]:
    leaves, seen = {id(tensor)}, set()
    stack: list[Any] = [tensor.grad_fn]
    while stack:
        if (step := stack.pop()) is not None and step not in seen:
            seen.add(step)
            leaves.add(id(getattr(step, "variable", None)))
            stack += [earlier for earlier, _ in step.next_functions]
    return [name for name, parameter in model.named_parameters(remove_duplicate=False) if id(parameter) in leaves]


@contextlib.contextmanager
def without_values(fake: bool) -> Iterator[None]:
    """Make new tensors on the meta device. With `fake`, transformers also skips its checks of their values."""
    with FakeTensors(allow_non_fake_inputs=True) if fake else contextlib.nullcontext(), META:
        yield


def fake_weights(model: nn.Module) -> None:
    """Make a skeleton's tensors pass for ones on the CPU, so that they can meet real ids."""
    with FakeTensors(allow_non_fake_inputs=True):
        replace_tensors(model, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU))


def some_ids(shape: Sequence[int], closing_id: int | None) -> torch.Tensor:
    """Texts without padding, each closed as a tokenizer would close it."""
    ids = torch.full(tuple(shape), 5, device=CPU)
    ids[:, -1] = closing_id or 5
    return ids


def trace(
    assembly: Assembly, shape: Sequence[int], text: bool, taps: Sequence[str] = (), real_ids: bool = False
) -> Trace:
    """Run a skeleton on an input of this shape. It keeps hooks, and may keep meta tensors, so discard it afterwards.

    With `real_ids` only the weights are fake, for a text model that branches on its ids or its mask.
    """
    model, calls, tapped = assembly.model.eval(), list[Call](), dict[str, torch.Tensor]()
    if real_ids:
        fake_weights(model)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())

    def record(path: str, module: nn.Module, args: Any, result: Any) -> None:
        tensor = first_tensor(result)
        calls.append(Call(path, type(module).__name__, None if tensor is None else list(tensor.shape)))
        if path in taps and path not in tapped and tensor is not None:
            tapped[path] = tensor.clone()

    for path, module in model.get_submodule(assembly.root).named_modules():
        if path:
            module.register_forward_hook(functools.partial(record, path))
    flow, outputs = _Flow(model), tapped
    try:
        with torch.enable_grad(), CPU if real_ids else without_values(assembly.reads_values), flow:
            dtype = torch.int64 if text else torch.float32
            x = some_ids(shape, assembly.closing_id) if real_ids else torch.ones(tuple(shape), dtype=dtype)
            returned = assembly.run(model, x, torch.ones_like(x) if text else None)
        outputs = tapped if taps else dict(returned)
    except Exception:
        # The pass goes on only to see which submodules run again. A real one stops at the last tap.
        if not taps or not {call.path for call in calls} >= set(taps):
            raise
    results = {
        name: Result(list(t.shape), str(t.dtype).removeprefix("torch."), flow.sources(t), _trained_by(t, model))
        for name, t in outputs.items()
        if t is not None
    }
    return Trace(calls, results, real_ids)

"""Record the module three times: training at two batch sizes, and then in eval mode.

The training runs are the ones to translate, since only they show dropout and stochastic depth. An axis that differs
between them is the batch.
"""

from __future__ import annotations

import enum
import functools
import traceback
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...caching import cached_property
from ...tracing.flow import Flow, Operation, Scope, Value
from ...tracing.flow_recorder import FlowRecorder
from ...tracing.functions import FunctionCall, is_inside_transform
from ...tracing.meta import CPU
from .draws import FixedDraws, foreign_random_state, repeatable
from .subject import Inputs
from .traced_sizes import Read, TracedSize

_SAMPLES = 192

_SHAPE_ONLY = frozenset(
    ("zeros_like", "ones_like", "empty_like", "full_like", "rand_like")
    + ("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor", "new")
)
_FIRST_ONLY = frozenset(("to", "type_as", "expand_as", "view_as", "reshape_as"))


class Kind(enum.IntEnum):
    """What a tensor's values depend on. A result has the highest kind among its operands."""

    FIXED = 0
    LEARNED = 1
    RANDOM = 2
    DATA = 3


@dataclass(eq=False)
class Run:
    flow: Flow
    batch: int
    is_training: bool
    kinds: dict[Value, Kind] = field(default_factory=dict)
    samples: dict[Value, torch.Tensor] = field(default_factory=dict)
    tables: dict[Value, torch.Tensor] = field(default_factory=dict)
    """The whole of each fixed value that an operation took."""
    measured: list[Value] = field(default_factory=list)
    """The values whose shapes were read, by `Read.position`."""
    token: object = field(default_factory=object)
    draws_outside_pytorch: list[Scope] = field(default_factory=list)
    assigns_data: list[Scope] = field(default_factory=list)
    watches_gradients: list[Scope] = field(default_factory=list)
    called_without_gradients: set[Scope] = field(default_factory=set)
    replaces_buffers: list[Scope] = field(default_factory=list)

    @cached_property
    def needed(self) -> set[Value]:
        """The values that its results are calculated from."""
        found: set[Value] = set()
        pending = self.flow.root.outputs
        while pending:
            value = pending.pop()
            if value not in found:
                found.add(value)
                pending += value.producer.inputs if value.producer else []
                pending += [value.before_write] if value.before_write else []
        return found


def operands_of(operation: Operation) -> list[Value]:
    """The tensors whose values it reads, and not only their shape or dtype."""
    if operation.name in _SHAPE_ONLY:
        return []
    return operation.inputs[:1] if operation.name in _FIRST_ONLY else operation.inputs


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    """Some of its values, at places that depend only on its size."""
    return tensor.detach().take(_places(tensor.numel())).to(torch.float64)


@functools.lru_cache(maxsize=512)
def _places(count: int) -> torch.Tensor:
    if count <= _SAMPLES:
        return torch.arange(count, device=CPU)
    golden_ratio = (5**0.5 - 1) / 2  # its multiples spread evenly, and never fall in step with an axis
    return (torch.arange(_SAMPLES, dtype=torch.float64, device=CPU) * golden_ratio % 1 * count).long()


def observe(module: nn.Module, inputs: Inputs, batch: int, *, is_training: bool, traces_sizes: bool = False) -> Run:
    module.train(is_training)
    with repeatable() as draws:
        observer = _Observer(module, draws, batch, is_training, traces_sizes)
        observer.run(*inputs)
    return observer.result


class _Observer(FlowRecorder):
    def __init__(self, module: nn.Module, draws: FixedDraws, batch: int, is_training: bool, traces_sizes: bool) -> None:
        super().__init__(module)
        self.result = Run(self.flow, batch, is_training)
        self._draws = draws
        self._draws_before = 0
        self._traces_sizes = traces_sizes
        self._at_entry: dict[Scope, tuple[object, list[torch.Tensor | None]]] = {}

    def handle(self, call: FunctionCall) -> object:
        if call.name in ("register_hook", "retain_grad"):  # they would fail, since the copy takes no gradients
            self.result.watches_gradients.append(self.scope)
            return None
        if (
            call.name == "requires_grad"
            and call.function.__name__ == "__get__"
            and self._would_have_a_gradient(call.args[0])
        ):
            return True
        if call.name == "set" and getattr(getattr(call.function, "__self__", None), "__name__", "") == "data":
            self.result.assigns_data.append(self.scope)
        result = super().handle(call)
        if self._traces_sizes and isinstance(result, int | torch.Size) and call.name in ("shape", "size"):
            return self._traced(call, result)
        return result

    def _would_have_a_gradient(self, tensor: torch.Tensor) -> bool:
        """The user's code, if it asks, must take the branch that it takes in training."""
        value = self.value_of(tensor)
        is_calculated = value.producer is not None and value.producer.grad_enabled and value.dtype.is_floating_point
        return is_calculated and self.result.kinds[value] == Kind.DATA and not _is_asked_by_pytorch()

    def _traced(self, call: FunctionCall, result: Any) -> object:
        value = self.value_of(call.args[0])
        if self.result.kinds[value] != Kind.DATA:
            return result
        self.result.measured.append(value)
        position = len(self.result.measured) - 1
        sizes = [TracedSize.of(size, Read(self.result.token, position, axis)) for axis, size in enumerate(value.shape)]
        return torch.Size(sizes) if isinstance(result, torch.Size) else sizes[call.argument(1, "dim")]

    def on_operation(self, operation: Operation, call: FunctionCall) -> None:
        self._draws_before = self._draws.count
        if operation.name == "batch_norm":
            return
        for value, tensor in zip(operation.inputs, call.tensors()):
            if self.result.kinds[value] == Kind.FIXED and value not in self.result.tables and _is_plain(tensor):
                self.result.tables[value] = tensor.detach().clone()

    def on_value(self, value: Value, tensor: torch.Tensor) -> None:
        kind = self.result.kinds[value] = self._kind_of(value, tensor)
        if kind in (Kind.DATA, Kind.LEARNED) and value.source != "parameter" and _is_plain(tensor):
            with torch._C._DisableTorchDispatch():
                self.result.samples[value] = sample_of(tensor)

    def _kind_of(self, value: Value, tensor: torch.Tensor) -> Kind:
        if value.source == "input":
            return Kind.DATA
        if value.producer is None:
            return Kind.LEARNED if value.source == "parameter" or tensor.requires_grad else Kind.FIXED
        operands = operands_of(value.producer) + ([value.before_write] if value.before_write else [])
        kind = max((self.result.kinds[operand] for operand in operands), default=Kind.FIXED)
        has_drawn = self._draws.count != self._draws_before and value.before_write is None
        return max(kind, Kind.RANDOM) if has_drawn else kind

    def on_enter(self, scope: Scope) -> None:
        if not torch.is_grad_enabled():
            self.result.called_without_gradients.add(scope)
        if not is_pytorch_class(scope.module):
            self._at_entry[scope] = (foreign_random_state(), list(scope.module._buffers.values()))

    def on_leave(self, scope: Scope) -> None:
        if scope not in self._at_entry:
            return
        random_state, buffers = self._at_entry.pop(scope)
        drew_inside = any(scope in inner.lineage() for inner in self.result.draws_outside_pytorch)
        if random_state != foreign_random_state() and not drew_inside:
            self.result.draws_outside_pytorch.append(scope)
        for before, now in zip(buffers, scope.module._buffers.values()):
            if now is not before and now is not None and self.result.kinds[self.value_of(now)] != Kind.FIXED:
                self.result.replaces_buffers.append(scope)


def _is_asked_by_pytorch() -> bool:
    """Whether the nearest caller outside HNDL is PyTorch, which would go on to use the gradient."""
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(None))
    return next(package for package in packages if package != "hndl") == "torch"


def is_pytorch_class(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.")


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    return is_dense and not tensor.is_complex() and not tensor.is_meta and not is_inside_transform(tensor)

"""What every run of a trace records, with or without values: a flow, and each operation's MACs."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch import nn
from torch._ops import OpOverload

from ...tracing.flow import Operation, Scope, Value
from ...tracing.flow_recorder import FlowRecorder
from ...tracing.functions import FunctionCall, has_readable_values
from ...tracing.macs import MacCounter
from .copies import WorkingCopy
from .shortcuts import RECURRENT, recurrent_macs


class TraceRecorder(FlowRecorder):
    """Records one run of a working copy."""

    def __init__(self, working: WorkingCopy, *, nested: bool = True) -> None:
        self.counter = _Counter()
        super().__init__(working.module, self.counter, nested=nested)
        self.working = working
        self.uncounted: set[Operation] = set()
        """The operations that ran a kernel whose products could not be counted."""
        self.unregistered: list[Value] = []
        """The parameters that were used, but that no module holds."""
        self.id_ranges: dict[Value, tuple[int, int]] = {}
        """The smallest and the largest id that went into each embedding, where they are known."""
        self.turns: dict[Operation, int] = {}
        """With values: how often each operation's function had been called in its module's call, counting itself."""
        self._calls_so_far: Counter[tuple[Scope, str]] = Counter()

    def on_operation(self, operation: Operation, call: FunctionCall) -> None:
        if self.working.has_values:
            self._calls_so_far[operation.scope, operation.name] += 1
            self.turns[operation] = self._calls_so_far[operation.scope, operation.name]

    def on_value(self, value: Value, tensor: torch.Tensor) -> None:
        is_copy = id(tensor) in self.working.originals
        if value.source == "outside" and is_copy and isinstance(tensor, nn.Parameter) and tensor.requires_grad:
            self.unregistered.append(value)

    def note_ids(self, value: Value, ids: torch.Tensor) -> None:
        if has_readable_values(ids) and not ids.is_floating_point():
            self.id_ranges[value] = (int(ids.min()), int(ids.max()))

    def perform(self, operation: Operation, call: FunctionCall) -> Any:
        if operation.name == "embedding" and self.working.has_values:
            self.note_ids(operation.argument(0, "input"), call.argument(0, "input"))
        macs_before = self.counter.macs
        self.counter.complete = True
        if torch.is_inference_mode_enabled():  # there, the counter would not get to see what `linear` is made of
            with torch.inference_mode(False), torch.no_grad():
                result = call.run()
        else:
            result = call.run()
        if operation.name in RECURRENT:  # one fused kernel, which has no formula in PyTorch
            self.counter.macs = macs_before + recurrent_macs(call)
        elif not self.counter.complete:
            self.uncounted.add(operation)
        return result


class _Counter(MacCounter):
    """Also counts the CPU's fused attention, which a run with values uses."""

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default:
            return super().__torch_dispatch__(func, types, args, kwargs)
        query, key, value = args[:3]
        self.macs += query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        return func(*args, **(kwargs or {}))

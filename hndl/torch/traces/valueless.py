"""Record a module whose weights and activations are on the meta device, while it believes that it is on the CPU.

What it makes from nothing, such as a table of positions, stays real until it meets a tensor without values. So a cache
of the user's never gets a meta tensor for a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ...isolation.randomness import own_randomness
from ...tracing.flow import Operation, Value
from ...tracing.flow_recorder import METADATA
from ...tracing.functions import FunctionCall
from ...tracing.meta import CPU, META
from . import known_values
from .copies import WorkingCopy
from .faults.layers import Refused, check_layer
from .recording import TraceRecorder
from .shortcuts import SHORTCUTS

_MOST_REAL_ELEMENTS = 2**20
"""A larger constant is made on the meta device."""
_FACTORIES = frozenset(["zeros", "ones", "empty", "full", "rand", "randn", "randint", "eye"])
_MOVES = frozenset(["to", "cpu", "cuda", "type", "pin_memory"])
_SIGNS_OF_READING = ("meta", "data-dependent", "data dependent", "cpu", "storage", "output_size")
"""PyTorch has no one exception for a call that needs values, but its message has one of these."""


class NeedsValues(RuntimeError):
    """An operation cannot run without the values of `values`, which could not be worked out."""

    def __init__(self, values: list[Value], sources: list[Value]) -> None:
        super().__init__("a tensor on the meta device has no values")
        self.values = values
        self.sources = sources
        """The inputs and weights that they follow from."""


class ValuelessRecorder(TraceRecorder):
    """Records one run of a copy on the meta device.

    Args:
        working: The copy.
        inputs: A function that gives the real values of each input that has some, by the id of its meta tensor.
        nested: Whether to record the calls of submodules.
    """

    def __init__(
        self, working: WorkingCopy, inputs: Mapping[int, Callable[[], torch.Tensor]], *, nested: bool = True
    ) -> None:
        super().__init__(working, nested=nested)
        self._inputs = inputs
        self._sources = _Sources()
        self._is_real = False
        """Whether the call that is being handled runs on real tensors."""
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """By the id of a real tensor that this run has made: the tensor, and its meta twin."""

    @property
    def read_inputs(self) -> list[str]:
        """The names of the inputs whose values were used."""
        return [value.name for value in self._sources.used if value.source == "input"]

    def on_value(self, value: Value, tensor: torch.Tensor) -> None:
        super().on_value(value, tensor)
        if value.producer is not None:
            return
        original = self.working.originals.get(id(tensor), tensor)
        if id(tensor) in self._inputs:
            self._sources.makers[value] = self._inputs[id(tensor)]
        elif not original.is_meta and not nn.parameter.is_lazy(original):
            self._sources.makers[value] = lambda: original

    def value_of(self, tensor: torch.Tensor) -> Value:
        if not tensor.is_meta and self._was_overwritten(tensor):
            tensor = self._stand_in(tensor)
        return super().value_of(tensor)

    def handle(self, call: FunctionCall) -> object:
        name = call.name
        if name in METADATA:
            asks_for_device = name == "device" and any(tensor.is_meta for tensor in call.tensors())
            return CPU if asks_for_device else call.run()
        if name == "nested_tensor_from_mask_left_aligned":  # nn.TransformerEncoder then takes its ordinary path
            return False
        if name == "is_all_true" and call.args[0].is_meta:  # torch.distributions checks its arguments with this
            return torch.tensor(True)
        tensors = call.tensors()
        self._is_real = False
        if tensors and all(tensor.is_meta for tensor in tensors):
            return super().handle(call)
        if not all(map(self._stays_real, tensors)) or _is_large(call, tensors):
            call = _with_tensors(call, self._stand_in)
            return super().handle(call if tensors else _on_device(call, META))
        self._is_real = True
        with own_randomness(seed=0):  # the same draws each time, so that every run takes the same branches
            return super().handle(_on_device(call, CPU))

    def perform(self, operation: Operation, call: FunctionCall) -> Any:
        self._check(operation)
        if self._is_real:
            return super().perform(operation, call)
        if operation.name in _MOVES or "device" in call.kwargs:
            call = _on_device(call, META)
        shortcut = None if operation.grad_enabled else SHORTCUTS.get(operation.name)
        if shortcut and (found := shortcut(call)):
            self.counter.macs += found.macs
            return found.result
        try:
            return super().perform(operation, call)
        except Exception as error:
            if not any(sign in str(error).lower() for sign in _SIGNS_OF_READING):
                raise
        return self._with_values(operation, call)

    def _check(self, operation: Operation) -> None:
        """The meta device lets many mistakes pass that the CPU refuses."""
        if operation.name == "embedding":
            ids = operation.argument(0, "input")
            if (known := known_values.compute(ids, self._sources.quietly())) is not None:
                self.note_ids(ids, known)
        if check_layer(operation, self.id_ranges):
            raise Refused

    def _with_values(self, operation: Operation, call: FunctionCall) -> Any:
        """Try again, with the values of all its tensors, or else with those of its indices, masks and lengths."""
        known: dict[int, torch.Tensor] = {}
        unknown: list[Value] = []

        def look_up(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_meta and id(tensor) not in known:
                value = self.value_of(tensor)
                real = known_values.compute(value, self._sources)
                if real is None:
                    unknown.append(value)
                known[id(tensor)] = tensor if real is None else real
            return known.get(id(tensor), tensor)

        with_values = _with_tensors(call, look_up)
        if not unknown:
            with own_randomness(seed=0):
                result = super().perform(operation, _on_device(with_values, CPU))
            if result is not None and not any(result is tensor for tensor in known.values()):
                return result
        with_indices = _with_tensors(call, lambda tensor: tensor if tensor.is_floating_point() else look_up(tensor))
        try:
            return super().perform(operation, with_indices)
        except Exception as error:
            if not any(sign in str(error).lower() for sign in _SIGNS_OF_READING):
                raise
            decisive = [value for value in unknown if not value.dtype.is_floating_point] or unknown
            sources = [source for value in decisive for source in known_values.missing_sources(value, self._sources)]
            raise NeedsValues(decisive, sources) from error

    def _stays_real(self, tensor: torch.Tensor) -> bool:
        """Whether this run made it with values, and those are still right."""
        return not tensor.is_meta and self.value_of(tensor).source == "operation" and not self._was_overwritten(tensor)

    def _was_overwritten(self, tensor: torch.Tensor) -> bool:
        """Whether a real tensor's twin has been written to, as in `out[:, step] = hidden`."""
        twins = self._stand_ins.get(id(tensor if tensor._base is None else tensor._base))
        return twins is not None and twins[1]._version > 0

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        """The meta tensor that takes a real one's place. Views of one tensor get views of one stand-in."""
        if tensor.is_meta:
            return tensor
        value = super().value_of(tensor)
        if value.source != "operation":  # it is the user's, as a global or a closure's is, and must not be written to
            return self.working.of(tensor)
        if tensor.layout != torch.strided:
            stand_in = torch.empty(tensor.shape, dtype=tensor.dtype, device=META)
            self.let_stand_for(stand_in, value)
            return stand_in
        if id(tensor) not in self._stand_ins:
            if tensor._base is None or tensor._base.dtype != tensor.dtype:
                stand_in = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)
            else:
                stand_in = self._stand_in(tensor._base).as_strided(
                    tensor.shape, tensor.stride(), tensor.storage_offset()
                )
            self._stand_ins[id(tensor)] = (tensor, stand_in)
            self.let_stand_for(stand_in, value)
        stand_in = self._stand_ins[id(tensor)][1]
        if not self._was_overwritten(tensor):
            self.let_stand_for(stand_in, value)  # the real one may have been written to since
        return stand_in


class _Sources(Mapping[Value, torch.Tensor]):
    """The real tensors that a run starts from. Each is made when it is first needed."""

    def __init__(self, makers: dict[Value, Callable[[], torch.Tensor]] | None = None) -> None:
        self.makers = {} if makers is None else makers
        self.used: dict[Value, torch.Tensor] = {}

    def quietly(self) -> _Sources:
        """The same tensors, for a check of HNDL's own, which does not count as the module's use of them."""
        return _Sources(self.makers)

    def __getitem__(self, value: Value) -> torch.Tensor:
        if value not in self.used:
            self.used[value] = self.makers[value]()
        return self.used[value]

    def __contains__(self, value: object) -> bool:
        return value in self.makers

    def __iter__(self) -> Any:
        return iter(self.makers)

    def __len__(self) -> int:
        return len(self.makers)


def _is_large(call: FunctionCall, tensors: list[torch.Tensor]) -> bool:
    """Whether an operation on real tensors may give a large one. Broadcasting can multiply their sizes."""
    if call.name in _FACTORIES:
        try:
            return _on_device(call, META).run().numel() > _MOST_REAL_ELEMENTS
        except Exception:  # its sizes are tensors, or wrong; running it for real says which
            return False
    sizes = sorted({tuple(tensor.shape) for tensor in tensors}, key=math.prod)
    return math.prod(map(math.prod, sizes[-2:])) > 16 * _MOST_REAL_ELEMENTS


def _with_tensors(call: FunctionCall, change: Callable[[torch.Tensor], torch.Tensor]) -> FunctionCall:
    def changed(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return change(item)
        if type(item) in (tuple, list):
            return type(item)(map(changed, item))
        if isinstance(item, slice):
            return slice(changed(item.start), changed(item.stop), changed(item.step))
        return item

    return FunctionCall(
        call.function, changed(tuple(call.args)), {key: changed(item) for key, item in call.kwargs.items()}
    )


def _on_device(call: FunctionCall, device: torch.device) -> FunctionCall:
    """The same call, with `device` in place of any that it names. So a module for a GPU is traced without one."""
    name = call.name
    if name in ("cpu", "cuda", "pin_memory"):
        return FunctionCall(torch.Tensor.to, (call.args[0], device), {})
    if name == "type" and not isinstance(kind := call.argument(1, "dtype"), torch.dtype | None):
        dtype = getattr(torch, kind.rpartition(".")[2]).dtype if isinstance(kind, str) else kind.dtype
        return FunctionCall(torch.Tensor.to, (call.args[0], dtype), {})
    args = call.args
    if name == "to" and len(args) > 1 and isinstance(args[1], torch.device | str | int):
        args = (args[0], device, *args[2:])
    kwargs = dict(call.kwargs)
    if "device" in kwargs or name in _FACTORIES:
        kwargs["device"] = device
    return FunctionCall(call.function, args, kwargs)

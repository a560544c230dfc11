"""Run a checkpoint's architecture without weights, and keep what happened as plain data that can be cached."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..tracing.dependencies import DependencyTracker, parameters_with_gradient
from ..tracing.meta import CPU, fake_weights, without_values
from ..tracing.recorder import ModuleCall, Recorder, hookable_modules
from ..tracing.tensors import first_tensor
from .backends.adapters import without_adapter
from .backends.backend import Assembly
from .request import DECODER_IDS, TOKEN_TYPES

_ORDINARY_ID = 5
"""A token id that even a tiny vocabulary has, and that comes after the usual special tokens."""
DECODER_LENGTH = 7
"""How many tokens a decoder gets in a trace. Its results for other lengths are worked out from two traces."""
OTHER_DECODER_LENGTH = 5


class TracedCall(NamedTuple):
    """One call of a submodule."""

    path: str
    kind: str
    """The name of its class."""
    shape: Sequence[int] | None
    """The shape of the first tensor that it returned, with the trace's batch size."""


class Result(NamedTuple):
    """An output of the architecture, or of a tapped submodule."""

    shape: Sequence[int]
    dtype: str
    needs: Sequence[str]
    """The parameters and buffers whose values go into it."""
    trains: Sequence[str]
    """The parameters that get a gradient from it."""
    is_random: bool = False
    """Whether it depends on random numbers, even in eval mode."""


@dataclass(frozen=True)
class Trace:
    """One forward pass of an architecture."""

    calls: Sequence[TracedCall]
    """In the order in which they finish."""
    results: Mapping[str, Result]
    """The outputs by name, or, if there were taps, the first output of each by path."""
    real_ids: bool = False
    """Whether the architecture branches on its ids or its mask, so that it ran only with real ones."""

    def to_data(self) -> list[object]:
        """The trace as data for JSON."""
        return [self.calls, self.results, self.real_ids]

    @classmethod
    def of(cls, data: Sequence[Any]) -> Trace:
        """The inverse of `to_data`."""
        calls, results, real_ids = data
        return cls(
            calls=[TracedCall(*call) for call in calls],
            results={name: Result(*result) for name, result in results.items()},
            real_ids=real_ids,
        )


def trace(
    assembly: Assembly,
    shape: Sequence[int],
    text: bool,
    taps: Sequence[str] = (),
    real_ids: bool = False,
    ports: Sequence[str] = (),
    decoder_length: int = DECODER_LENGTH,
) -> Trace:
    """Run a module on the meta device. This changes its mode and may change its tensors, so discard it afterwards.

    Args:
        assembly: The module and the way to run it.
        shape: The input's shape, with the batch.
        text: Whether the input is token ids, which come with a mask.
        taps: The paths of submodules whose outputs are the results, in place of the module's own.
        real_ids: Make only the weights fake, for a text model that branches on its ids or its mask.
        ports: The further inputs that it gets, such as `token_type_ids`.
        decoder_length: How many tokens a decoder gets.
    """
    model = assembly.model.eval()
    if real_ids:
        fake_weights(model)
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())

    calls: list[TracedCall] = []
    tapped: dict[str, torch.Tensor] = {}

    def after(call: ModuleCall) -> None:
        tensor = first_tensor(call.output)
        output_shape = None if tensor is None else list(tensor.shape)
        calls.append(TracedCall(call.path, type(call.module).__name__, output_shape))
        if tensor is not None and call.path in taps and call.path not in tapped:
            tapped[call.path] = tensor.clone()  # a later in-place operation would add to what it depends on

    submodules = hookable_modules(model.get_submodule(assembly.root))
    submodules.pop("", None)
    recorder = Recorder(submodules, after=after, keep_values=False)
    dependencies = DependencyTracker(model)
    default_device = CPU if real_ids else without_values(fake=assembly.reads_values)
    returned: Mapping[str, torch.Tensor | None] = {}
    try:
        with recorder, torch.enable_grad(), default_device, dependencies:
            x = _input(assembly, shape, text=text, real_ids=real_ids)
            mask = torch.ones_like(x) if text else None
            returned = assembly.run(assembly.model, x, mask, other_inputs(ports, x, decoder_length))
    except Exception:
        # A real pass stops at the last tap. This one went on only to see which submodules run again.
        finished = {call.path for call in calls}
        if not taps or not finished.issuperset(taps):
            raise

    results = {}
    for name, tensor in (tapped if taps else returned).items():
        if tensor is not None:
            results[name] = Result(
                shape=list(tensor.shape),
                dtype=str(tensor.dtype).removeprefix("torch."),
                needs=[without_adapter(name) for name in dependencies.sources(tensor)],
                trains=parameters_with_gradient(tensor, model),
                is_random=dependencies.is_random(tensor),
            )
    return Trace(calls, results, real_ids)


def _input(assembly: Assembly, shape: Sequence[int], *, text: bool, real_ids: bool) -> torch.Tensor:
    if real_ids:
        return some_ids(shape, assembly.closing_id)
    return torch.ones(tuple(shape), dtype=torch.int64 if text else torch.float32)


def other_inputs(
    ports: Sequence[str], x: torch.Tensor, decoder_length: int = DECODER_LENGTH
) -> dict[str, torch.Tensor]:
    """Harmless values for the ports that a call connects besides its input `x` and its mask."""
    inputs = {}
    if TOKEN_TYPES in ports:
        inputs[TOKEN_TYPES] = torch.zeros_like(x)
    if DECODER_IDS in ports:
        inputs[DECODER_IDS] = x.new_full((x.shape[0], decoder_length), _ORDINARY_ID, dtype=torch.int64)
    return inputs


def some_ids(shape: Sequence[int], closing_id: int | None) -> torch.Tensor:
    """Real token ids without padding. Each text ends with the closing token, as a tokenizer's would."""
    ids = torch.full(tuple(shape), _ORDINARY_ID, device=CPU)
    ids[:, -1] = closing_id or _ORDINARY_ID
    return ids


def stretch(traces: Mapping[int, Trace], length: int) -> Trace | None:
    """Extrapolate the trace of a text of `length` tokens from those of two short texts, given by their lengths.

    Returns `None` unless both made the same calls, and each axis of each result is constant or the text's length.
    """
    short, longer = traces.values()
    if [call.path for call in short.calls] != [call.path for call in longer.calls]:
        return None
    lengths = tuple(traces)

    results = {}
    for name, result in short.results.items():
        if name not in longer.results:
            return None
        shape = _stretched_shape(result.shape, longer.results[name].shape, lengths, length)
        if not shape:
            return None
        results[name] = result._replace(shape=shape)

    calls = []
    for call, longer_call in zip(short.calls, longer.calls):
        shape = _stretched_shape(call.shape, longer_call.shape, lengths, length)
        calls.append(call._replace(shape=shape))
    return Trace(calls, results, short.real_ids)


def _stretched_shape(
    short: Sequence[int] | None, longer: Sequence[int] | None, lengths: tuple[int, ...], length: int
) -> list[int] | None:
    """The shape at `length` of a tensor that is `short` and `longer` at the two `lengths`, if that can be told."""
    if short is None or longer is None or len(short) != len(longer):
        return None
    if len(short) > 2 and short == longer:  # both texts may have been padded to one chunk, which a long one exceeds
        return None
    shape = []
    for sizes in zip(short, longer):
        if sizes == lengths:
            shape.append(length)
        elif sizes[0] == sizes[1] != 0:
            shape.append(sizes[0])
        else:
            return None
    return shape

"""The place where a NaN or an infinity is first made: in the values, else in the loss, else in the gradients."""

from __future__ import annotations

import math

import torch

from ....text import count, listing
from ..findings import Finding, Kind
from ..recording import Recording
from ..statistics import Reading

_HALF = "float16 ends at 65,504, so use bfloat16 or float32, or keep the values smaller"


def first(recording: Recording) -> Finding | None:
    return _in_values(recording) or _in_loss(recording) or _in_gradients(recording)


def _in_values(recording: Recording) -> Finding | None:
    broken = [reading for reading in recording.readings.values() if reading.nans or reading.infinities]
    if not broken or _is_harmless(recording, broken):
        return None
    reading = broken[0]
    what = count(reading.nans, "NaN") if reading.nans else count(reading.infinities, "infinity", "infinities")
    where = recording.where(reading.id) if reading.node else f"{reading.id} (input)"
    message = f"The first {'NaN' if reading.nans else 'infinity'} is at {where}, which has {what}"
    if not reading.nans and (later := next((other for other in broken if other.nans), None)):
        message += f"; NaN follows at {recording.where(later.id)}"
    return Finding("nan" if reading.nans else "infinity", reading.id, message, _remedy(recording, reading))


def _is_harmless(recording: Recording, broken: list[Reading]) -> bool:
    """Minus infinity in front of a softmax and NaN for a missing value are in order, if nothing comes of them."""
    if any(reading.id in recording.graph.outputs.values() for reading in broken):
        is_masking = all(not reading.nans and reading.id in recording.only_minus_infinity for reading in broken)
        return is_masking and recording.loss is not None and math.isfinite(recording.loss)
    return all(reading.id in recording.only_minus_infinity or reading.node is None for reading in broken)


def _remedy(recording: Recording, reading: Reading) -> str:
    is_half = recording.dtypes[reading.id] == torch.float16
    step = recording.graph.makers.get(reading.id)
    if step is None:
        if reading.nans:
            return "fill in or drop the missing values, and check that no feature is divided by a spread of 0"
        return _HALF if is_half else "look for a division by 0 or a logarithm of 0 where the data is prepared"
    state = step.module.state_dict()
    if bad := [name for name, value in state.items() if torch.is_tensor(value) and not value.isfinite().all()]:
        verb = "is" if len(bad) == 1 else "are"
        return f"its {listing(bad, most=3)} {verb} not finite: reload the weights, and lower the learning rate"
    if is_half:
        return _HALF if reading.infinities else f"look for a division by zero, or an overflow inside it: {_HALF}"
    return "its inputs are finite, so look for an overflow, a division by zero or the root of a negative"


def _in_loss(recording: Recording) -> Finding | None:
    loss = recording.loss
    if loss is None or math.isfinite(loss):
        return None
    is_half = any(recording.dtypes[at] == torch.float16 for at in recording.graph.outputs.values())
    if is_half:
        remedy = "compute it from out.float(), since float16 ends at 65,504; and check any logarithm or division in it"
    else:
        remedy = "check any logarithm, root or division in it; log_softmax and PyTorch's losses on logits are safe"
    return Finding(_kind(loss), None, f"The loss is {loss}, from a finite output", remedy)


def _in_gradients(recording: Recording) -> Finding | None:
    readings = recording.readings
    # A ReLU drops a NaN gradient where it is off, so only one that reaches a parameter does harm.
    if all(math.isfinite(reading.parameter_gradient or 0) for reading in readings.values()):
        return None
    for norm in recording.output_gradients.values():
        if not math.isfinite(norm):
            return _broken_gradient(recording, norm, None)
    for step in reversed(recording.graph.steps):
        made = [*map(recording.gradient, step.inputs), readings[step.at].parameter_gradient or 0]
        for norm in made:
            if not math.isfinite(norm):
                return _broken_gradient(recording, norm, step.at)
    return None


def _broken_gradient(recording: Recording, norm: float, at: str | None) -> Finding:
    place = "the loss" if at is None else recording.where(at)
    message = f"The values are finite, but the gradient turns {'NaN' if math.isnan(norm) else 'infinite'} in {place}"
    remedy = "it has no finite slope at some input, as a root or a norm has at zero; add an epsilon"
    if at is not None and recording.dtypes[at] == torch.float16 and not recording.graph.makers[at].is_custom:
        remedy = _HALF
    return Finding(_kind(norm), at, message, remedy)


def _kind(value: float) -> Kind:
    return "nan" if math.isnan(value) else "infinity"

"""Faults in the batch: it says nothing, or its values are far too large or small for the first layer."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..findings import Finding
from ..recording import Recording
from ..wiring import GraphStep
from .symptom import figure

LARGE_FEATURE = 16.0
"""Pixels from 0 to 255 are above it, even where most are black. The digits' counts, from 0 to 16, train as they are."""
_LARGE_ON_PURPOSE = 50.0
"""A network may scale its own input up, as a sinusoidal one does by 30."""
SMALL_VARIATION = 0.003
"""Pixels that were divided by 255 twice vary by 0.002 at most."""
_ORDINARY = (0.02, 3.0)
"""If the first layer's output varies and is as large as this, its weights make up for the size of the input."""


def faults(recording: Recording) -> Iterator[Finding]:
    if uninformative := _uninformative(recording):
        yield uninformative
        return
    for step in recording.graph.steps:
        if step.mixes and step.inputs:
            for at in step.inputs:
                if at in recording.graph.unlearned and recording.dtypes[at].is_floating_point:
                    yield from _unscaled(recording, at, step)


def _uninformative(recording: Recording) -> Finding | None:
    """Of several inputs, one that never changes may be a mask, a time step or a first state, and so is no fault."""
    names = [at for at in recording.inputs if not _is_mask(recording, at)]
    for at in recording.inputs:
        reading = recording.readings[at]
        if at not in names and reading.minimum == reading.maximum == 0:
            remedy = "a mask is nonzero at the real tokens, so it may be the wrong way round"
            return Finding("constant", at, f"The mask {at} is 0 everywhere, which hides every token", remedy)
    if not names:
        return None

    largest = max(names, key=recording.numel)
    reading = recording.readings[largest]
    is_main = largest == names[0] or all(recording.variation[at] == 0 for at in names)
    is_finite = not reading.nans and not reading.infinities
    if is_main and is_finite and reading.minimum == reading.maximum and recording.numel(largest) > 1:
        remedy = "probe with real examples; if these are real, check how they are loaded and scaled"
        return Finding("constant", largest, f"Every value of {largest} is {figure(reading.minimum)}", remedy)
    if recording.batch_size > 1 and all(recording.variation[at] == 0 for at in names):
        message = f"All {recording.batch_size:,} examples of {largest} are the same"
        return Finding("constant", largest, message, "check that the data set uses the index that it is given")
    return None


def _is_mask(recording: Recording, at: str) -> bool:
    for step in recording.graph.readers[at]:
        if any(port.endswith("mask") and given == at for port, given in zip(step.node.inputs, step.inputs)):
            return True
    return False


def _unscaled(recording: Recording, at: str, layer: GraphStep) -> Iterator[Finding]:
    """It is judged where it reaches a layer, since the network may scale it first."""
    # Only a plain layer's output shows whether it copes. A checkpoint's norms hide what went wrong before them.
    tells = layer.layer is not None or layer.is_custom
    if _is_large(recording, at) and not (tells and recording.size(layer.at) < _ORDINARY[1]):
        is_data = _begins_at(recording, at, is_large=True) in recording.inputs
        if is_data or recording.largest_feature[at] > _LARGE_ON_PURPOSE:
            yield _too_large(recording, at, layer)
    elif _is_small(recording, at) and not (tells and recording.variation[layer.at] > _ORDINARY[0]):
        yield _too_small(recording, at, layer)


def _is_large(recording: Recording, at: str) -> bool:
    return LARGE_FEATURE < recording.largest_feature[at] < math.inf


def _is_small(recording: Recording, at: str) -> bool:
    reading = recording.readings[at]
    if reading.maximum - reading.minimum < 2 * SMALL_VARIATION:
        return reading.std > 0
    # A one-hot input hardly varies either, but the few values that do are large.
    is_dense = reading.zeros < 0.5
    varies_little = 0 < recording.variation[at] < SMALL_VARIATION
    return is_dense and varies_little and reading.std > 0 and recording.batch_size >= 8


def _begins_at(recording: Recording, at: str, is_large: bool) -> str:
    """The earliest reading that is already off in the same way."""
    is_off = _is_large if is_large else _is_small
    while (step := recording.graph.makers.get(at)) and step.inputs:
        earlier = recording.largest_input(step)
        if not is_off(recording, earlier):
            break
        at = earlier
    return at


def _too_large(recording: Recording, arrives: str, layer: GraphStep) -> Finding:
    at = _begins_at(recording, arrives, is_large=True)
    reading = recording.readings[at]
    values = f"from {figure(reading.minimum)} to {figure(reading.maximum)}"
    message = f"{recording.where(at)} has values {values}, which are too large for {recording.where(layer.at)}"
    if at in recording.graph.makers:
        remedy = "check this node's arguments: a layer expects values of about 1"
    elif not recording.dtypes[at].is_floating_point and len(reading.shape) == 2:
        remedy = "if they are ids, look them up with embedding(); else scale them to a spread of about 1"
    elif reading.minimum >= 0 and reading.maximum <= 255 and (len(reading.shape) > 3 or reading.maximum > 250):
        remedy = "they look like pixels from 0 to 255, so divide them by 255"
    else:
        remedy = "standardize each feature with the training set's statistics: (x - mean) / std"
    return Finding("unscaled", at, message, remedy)


def _too_small(recording: Recording, arrives: str, layer: GraphStep) -> Finding:
    at = _begins_at(recording, arrives, is_large=False)
    spread = recording.variation[at] or recording.readings[at].std
    message = (
        f"{recording.where(at)} varies by only {figure(spread)}, which is too little for {recording.where(layer.at)}"
    )
    return Finding("unscaled", at, message, "check that it is not scaled twice, and bring its spread to about 1")

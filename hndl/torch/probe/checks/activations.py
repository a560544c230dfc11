"""Activations that are flat where the batch puts them, and so pass no gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..calls import ActivationCall
from ..findings import Finding
from ..recording import Recording
from ..wiring import GraphStep
from .fit import fits, has_score
from .symptom import Symptom, figure, percent
from .weights import is_gate, is_new

DEAD_SHARE = 0.75
"""A healthy deep ReLU network can start with half of its units silent."""
OFF_SHARE = 0.98
ENOUGH_VALUES = 16
"""With fewer values for each unit, it can be zero throughout by chance."""
SATURATED_SHARE = 0.5
"""A new layer with Xavier's or Kaiming's weights has a fifth at most."""
_SATURATED_BY_TRAINING = 0.9
"""Units that have learned to switch between their two ends can work well up to about this share."""
_SATURATED_OUTPUT = 30.0
"""A last activation saturates once the model is sure, but training hardly takes its inputs to this size."""


def symptoms(recording: Recording) -> Iterator[Symptom]:
    does_fit = fits(recording)
    for step in recording.graph.steps:
        if step.at in recording.graph.unlearned and not _squashes(step):
            continue  # rectifying or clamping the data is preprocessing
        if does_fit and recording.readings[step.at].dead < 1:
            continue  # only a branch that does nothing at all is still worth a word
        if symptom := _dead(recording, step) or _saturated(recording, step):
            yield symptom


def is_dead_for_any_batch(recording: Recording, finding: Finding) -> bool:
    step = recording.graph.makers.get(finding.at or "")
    return finding.kind == "dead" and step is not None and _zero_feeder(recording, step) is not None


def _squashes(step: GraphStep) -> bool:
    return step.activation is not None and step.activation.function in ("tanh", "sigmoid")


def _dead(recording: Recording, step: GraphStep) -> Symptom | None:
    for activation in (*step.calls.activations, *_unknown_activation(recording, step)):
        if activation.function == "clamp" and not activation.is_result:
            continue  # inside an operator, it is a guard against rounding
        has_enough = activation.values_per_unit >= ENOUGH_VALUES
        share = activation.dead_units / activation.units
        place = recording.where(step.at)
        if not activation.is_result:
            place = f"the {activation.function} in {place}"
        if (share == 1 and activation.is_result) or (has_enough and share >= _dead_limit(activation.units)):
            message = f"{percent(share)} of the units of {place} are zero for the whole batch"
        elif has_enough and activation.off >= OFF_SHARE and activation.units >= 8:
            message = f"{percent(activation.off)} of the values of {place} are zero"
        else:
            continue
        finding = Finding("dead", step.at, message, _revival(recording, step))
        return Symptom(finding, step.at, f"{place} is dead")
    return None


def _dead_limit(units: int) -> float:
    """Each unit of a new layer is off about as often as a coin shows heads, so a narrow layer needs a higher limit."""
    by_chance = 0.5 + 3.5 * 0.5 / math.sqrt(units)
    return min(1.0, max(DEAD_SHARE, by_chance))


def _unknown_activation(recording: Recording, step: GraphStep) -> list[ActivationCall]:
    """An activation that is none of PyTorch's own is judged by its output."""
    if step.activation or (step.category != "activation" and not step.is_custom):
        return []
    if is_gate(recording, step) or not step.inputs or recording.readings[recording.largest_input(step)].std == 0:
        return []
    reading = recording.readings[step.at]
    if reading.zeros - recording.readings[recording.largest_input(step)].zeros < 0.25 and reading.dead < 1:
        return []  # its input was as sparse
    sizes = reading.shape[1:] or (1,)
    units = max(sizes) if len(sizes) == 2 else sizes[0]
    activation = ActivationCall(step.node.op, units, values_per_unit=recording.numel(step.at) // units, is_result=True)
    activation.dead_units = round(reading.dead * units)
    activation.off = reading.zeros
    return [activation]


def _zero_feeder(recording: Recording, step: GraphStep) -> GraphStep | None:
    feeder = recording.graph.makers.get(recording.largest_input(step)) if step.inputs else None
    weight = getattr(feeder.module, "weight", None) if feeder else None
    return feeder if weight is not None and not weight.any() else None


def _revival(recording: Recording, step: GraphStep) -> str:
    if feeder := _zero_feeder(recording, step):
        return f"the weight of {feeder.at} is zero, and no gradient will reach it to change that; leave its init out"
    if step.activation:
        source = recording.largest_input(step)
        mean = figure(recording.readings[source].mean)
        return (
            f"it gets values around {mean} from {source}, so start that bias at 0; if training did this, lower the "
            "learning rate or use leaky_relu"
        )
    return "normalize before it, check the bias that feeds it, or lower the learning rate"


def _saturated(recording: Recording, step: GraphStep) -> Symptom | None:
    activation = step.activation
    if activation is None or activation.flat < SATURATED_SHARE or step.calls.layers:
        return None
    if activation.function in ("elu", "selu", "softplus") and activation.flat < OFF_SHARE:
        return None  # like a ReLU, they work with most values on their flat side
    source = recording.largest_input(step)
    size = recording.size(source)
    if activation.flat < _SATURATED_BY_TRAINING and _was_trained(recording, source):
        return None
    if size < _SATURATED_OUTPUT and _may_just_be_sure(recording, step):
        return None
    where = recording.where(step.at)
    message = f"{where} is saturated: {percent(activation.flat)} of its values lie where it has almost no slope"
    remedy = f"it gets values of about {figure(size)} from {source}; bring them to about 1, or normalize before it"
    finding = Finding("saturated", step.at, message, remedy)
    return Symptom(finding, step.at, f"{where} is saturated", "large weights")


def _was_trained(recording: Recording, at: str) -> bool:
    step = recording.graph.makers.get(at)
    return step is not None and step.layer is not None and not is_new(step)


def _may_just_be_sure(recording: Recording, step: GraphStep) -> bool:
    """Whether it is a last activation, on a layer's own values, and no loss shows that the model is wrong."""
    following = recording.graph.after(step)
    if has_score(recording) or any(later.mixes or len(later.inputs) > 1 for later in following):
        return False
    feeder = recording.graph.makers.get(recording.largest_input(step))
    if feeder is None or feeder.has_parameters or not feeder.inputs:
        return True
    is_softmax = step.activation is not None and step.activation.function == "softmax"  # it may have a temperature
    return is_softmax or recording.size(feeder.at) < 3 * recording.size(recording.largest_input(feeder))

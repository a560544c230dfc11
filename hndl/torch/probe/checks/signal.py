"""Values that grow out of bounds on their way through the network, or that stop depending on the input."""

from __future__ import annotations

from collections.abc import Iterator

from ..findings import Finding
from ..recording import Recording
from ..wiring import GraphStep
from .fit import fits
from .symptom import Symptom, figure
from .weights import is_gate

GROWTH = 100.0
_LEAP = 30.0
"""Less growth is a fault too, if one hidden node makes all of it."""
_GROWTH_BEFORE_NORM = 1000.0
"""The residual stream of a trained transformer reaches a few hundred."""
FADING = 1e-4
"""Below this share of the signal or of the gradient, SGD stands still and Adam is several times slower."""
_SUDDEN = 1e-3
"""A node that passes on less than this has lost the signal by itself."""


def symptoms(recording: Recording) -> Iterator[Symptom]:
    if not fits(recording):
        yield from _growth(recording)
        yield from _fading(recording)


def remedy_for_fading(recording: Recording) -> str:
    graph = recording.graph
    hidden = [step.activation.function for step in graph.steps if step.activation and not graph.is_head(step)]
    if "softmax" in hidden:
        return "a softmax makes all values small, so use relu or gelu between layers"
    if "sigmoid" in hidden:
        return "a sigmoid passes on a quarter at most, so use relu or gelu between layers"
    if not graph.has_config:
        return "start the layers with nn.init.kaiming_normal_, or add normalization or skip connections"
    return 'give the layers init={"weight": kaiming_normal()}, or add normalization or skip connections'


def _growth(recording: Recording) -> Iterator[Symptom]:
    ordinary = _ordinary_sizes(recording)
    for step in recording.graph.steps:
        for at in step.outputs:
            if recording.dtypes[at].is_floating_point and _has_grown(recording, step, at, ordinary[at]):
                yield _grown(recording, step, at)
                return


def _ordinary_sizes(recording: Recording) -> dict[str, float]:
    """For each reading 1, or more if the data or the checkpoint that it comes from is larger."""
    graph = recording.graph
    ordinary = {}
    for at in recording.readings:
        step = graph.makers.get(at)
        if not recording.dtypes[at].is_floating_point:
            ordinary[at] = 1.0
        elif step is None or step.is_checkpoint or at in graph.unlearned:
            ordinary[at] = max(1.0, recording.size(at))
        elif step.normalizes:
            ordinary[at] = 1.0
        else:
            ordinary[at] = max((ordinary[source] for source in step.inputs), default=1.0)
    return ordinary


def _has_grown(recording: Recording, step: GraphStep, at: str, ordinary: float) -> bool:
    graph = recording.graph
    # A softmax ignores what all logits share, and a language model's can share a lot.
    size = recording.readings[at].std if at in graph.outputs.values() else recording.size(at)
    growth = size / ordinary
    if not growth > _LEAP or _is_masked(recording, step) or _is_scaled_back(recording, step, ordinary):
        return False
    if any(later.normalizes for later in graph.after(step)):
        return growth > _GROWTH_BEFORE_NORM
    is_leap = bool(step.inputs) and size > _LEAP * recording.size(recording.largest_input(step))
    return growth > GROWTH or (is_leap and not graph.is_head(step))


def _is_scaled_back(recording: Recording, step: GraphStep, ordinary: float) -> bool:
    """Whether plain arithmetic undoes it before any layer or activation, as it does for the scores of attention."""
    graph = recording.graph

    def is_back(later: GraphStep) -> bool:
        return recording.size(later.at) < _LEAP * ordinary

    following = list(graph.after(step, stop=is_back))
    if any(later.has_parameters or later.calls.activations for later in following):
        return False
    return all(is_back(later) or graph.next_steps(later) for later in (step, *following))


def _is_masked(recording: Recording, step: GraphStep) -> bool:
    """Whether its values are large only because some are filled with a number such as -1e9, for a softmax to ignore."""
    reading = recording.readings[step.at]
    return reading.minimum <= -1e4 and abs(reading.maximum) < GROWTH


def _grown(recording: Recording, step: GraphStep, at: str) -> Symptom:
    size = figure(recording.size(at))
    effect = f"the values of {recording.where(at)} have grown to about {size}"
    before = recording.size(recording.largest_input(step)) if step.inputs else 0
    if recording.size(at) > 10 * before:
        message = f"{recording.where(at)} takes the values from about {figure(before)} to about {size}"
        if not recording.dtypes[recording.largest_input(step)].is_floating_point:
            message = f"{recording.where(at)} gives values of about {size}"
        remedy = "check its arguments and its init, or normalize after it; values should stay at about 1"
    else:
        message = f"The values grow from node to node, to about {size} at {recording.where(at)}"
        remedy = "add normalization, or start the last layer of each residual branch at zero"
    return Symptom(Finding("exploding", at, message, remedy), at, effect, "large weights")


def _fading(recording: Recording) -> Iterator[Symptom]:
    """Follow how much the examples differ. Biases keep the values themselves from ever getting small."""
    graph = recording.graph
    carried = dict.fromkeys(recording.readings, 1.0)
    sources: dict[str, str] = {}
    for step in graph.steps:
        for at in step.outputs if step.inputs else ():
            source = sources[at] = max(step.inputs, key=lambda source: _strength(recording, source))
            carried[at] = carried[source]
            if recording.variation[source] > 0:
                carried[at] *= _passed(recording, step, source, at)

    for output in graph.outputs.values():
        if not carried[output] < FADING or not recording.readings[output].shape:  # a loss has no examples
            continue
        at = output
        while carried[sources[at]] < FADING:
            at = sources[at]
        if _is_switched_off(recording, graph.makers[at]):
            continue
        if carried[at] < carried[sources[at]] * _SUDDEN:
            yield _lost(recording, at)
        elif not recording.reached:  # else the gradient tells the same, and more exactly
            share = f"{carried[output]:.0e} as large at the output"
            message = f"The differences between examples fade at {recording.where(at)}, and are {share}"
            finding = Finding("vanishing", at, message, remedy_for_fading(recording))
            yield Symptom(finding, at, "the output hardly depends on the input", "small weights")


def _lost(recording: Recording, at: str) -> Symptom:
    where = recording.where(at)
    message = f"{where} gives nearly the same values for every example, though its input varies"
    if "weight" in recording.graph.makers[at].options.init:
        remedy = "its weights start all alike or too small, so leave init out"
    else:
        remedy = "look for a factor near 0, a softmax or a norm over one value, or the mean of normalized values"
    return Symptom(Finding("constant", at, message, remedy), at, f"{where} is the same for every example")


def _strength(recording: Recording, at: str) -> tuple[bool, float]:
    return recording.dtypes[at].is_floating_point, recording.variation[at]


def _passed(recording: Recording, step: GraphStep, source: str, at: str) -> float:
    """The share of the differences between examples that a node passes on."""
    share = recording.variation[at] / recording.variation[source]
    # The data, a checkpoint and ids each have a scale of their own, and dropout adds differences that say nothing.
    changes_units = step.is_checkpoint or (source in recording.graph.unlearned and not step.calls.layers)
    if changes_units or step.category == "regularization" or not recording.dtypes[at].is_floating_point:
        return 1.0 if share else 0.0
    if not step.has_parameters and recording.numel(at) < recording.numel(source):
        # Averaging n values of noise leaves a root of n less, and that is no fault.
        by_chance = (recording.numel(at) / recording.numel(source)) ** 0.5
        return 1.0 if share > by_chance / 100 else share / by_chance
    return share


def _is_switched_off(recording: Recording, step: GraphStep) -> bool:
    """Whether it is a gate or dropout, or has its values from a gate with no layer between."""
    waiting = [step]
    seen = {step}
    while waiting:
        current = waiting.pop()
        if is_gate(recording, current) or (current is step and step.category == "regularization"):
            return True
        if not current.mixes:
            makers = {recording.graph.makers[at] for at in current.inputs if at in recording.graph.makers}
            waiting += makers - seen
            seen |= makers
    return False

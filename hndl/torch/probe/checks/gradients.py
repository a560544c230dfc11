"""Gradients that vanish or explode between the output and a layer that trains."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..findings import Finding
from ..recording import Recording
from ..wiring import GraphStep
from .fit import fits
from .signal import FADING, remedy_for_fading
from .symptom import Symptom
from .weights import is_gate

EXPLODING = 1e4
_FAINT_LOSS = 1e-9
_ROUNDING = 1e-5
_FADING_IN_BRANCH = 1e-9
"""A branch that a skip connection goes round can wait: the rest trains, and its gradient grows meanwhile.

The bottom of a new U-Net gets under 1e-6.
"""


def symptoms(recording: Recording) -> Iterator[Symptom]:
    reference = max(recording.output_gradients.values(), default=0)
    if not 0 < reference < math.inf or fits(recording):
        return
    graph = recording.graph
    if reference < _FAINT_LOSS:
        effect = f"the gradient at the output is only {reference:.0e}"
        remedy = "look in the loss for a tiny factor; Adam's eps of 1e-8 swamps such a gradient, and SGD stands still"
        yield Symptom(Finding("loss", None, f"T{effect[1:]}", remedy), graph.steps[-1].at, effect)
        return
    if _most_change_in_loss(recording, reference) < _ROUNDING * abs(recording.loss or 0):
        effect = f"the loss is {recording.loss:.4g} whatever the output is, so its gradient is only rounding error"
        remedy = "look in the loss for a sum or mean of something that was just normalized, such as a softmax"
        yield Symptom(Finding("loss", None, f"T{effect[1:]}", remedy), graph.steps[-1].at, effect)
        return
    spread = _spread_by_pooling(recording)
    ratios = {
        step: max(recording.gradient(at) * spread[at] for at in step.outputs) / reference
        for step in graph.steps
        if step.trains
    }
    gates = [step for step in graph.steps if is_gate(recording, step)]

    if faint := [step for step, ratio in ratios.items() if _is_faint(recording, step, ratio, gates)]:
        step = faint[-1]
        effect = f"the gradient at {recording.where(step.at)} is {ratios[step]:.0e} of that at the output"
        least = min(ratios[step] for step in faint)
        further = f", and falls to {least:.0e} further back" if least < ratios[step] / 10 else ""
        finding = Finding("vanishing", step.at, f"T{effect[1:]}{further}", remedy_for_fading(recording))
        if choke := _choke_after(recording, step):
            message = f"Almost no gradient passes {recording.where(choke.at)}: {effect}"
            remedy = "its result is nearly constant, or the loss reads only what is, such as the sum of a softmax"
            finding = Finding("vanishing", choke.at, message, remedy)
        yield Symptom(finding, step.at, effect, "small weights")

    if steep := [step for step, ratio in ratios.items() if EXPLODING < ratio / spread[step.at] < math.inf]:
        step = steep[-1]
        ratio = ratios[step] / spread[step.at]
        effect = f"the gradient at {recording.where(step.at)} is {ratio:.0e} times that at the output"
        finding = Finding("exploding", step.at, f"T{effect[1:]}", _remedy_for_exploding(recording, step))
        yield Symptom(finding, step.at, effect)


def _choke_after(recording: Recording, step: GraphStep) -> GraphStep | None:
    """A node that accounts for the whole loss of gradient by itself."""
    for later in recording.graph.after(step):
        if len(later.inputs) == 1 and recording.gradient(later.inputs[0]) < FADING * recording.gradient(later.at):
            return later
    return None


def _remedy_for_exploding(recording: Recording, step: GraphStep) -> str:
    for later in recording.graph.after(step):
        if later.normalizes and recording.gradient(later.inputs[0]) > 30 * recording.gradient(later.at):
            return (
                f"the norm {later.at} divides by a spread near 0, as that of a row of zeros is; "
                "give the layer before it a bias that is not 0, or the norm a larger eps"
            )
    return "add skip connections, or start the weights after it smaller; until then, clip the gradients"


def _is_faint(recording: Recording, step: GraphStep, ratio: float, gates: list[GraphStep]) -> bool:
    graph = recording.graph
    on_trunk = graph.is_on_trunk(step)
    if not 0 < ratio < (FADING if on_trunk else _FADING_IN_BRANCH):
        return False
    in_the_way = (gate for gate in gates if gate is not step and graph.leads_to(step, gate.at))
    return not any(graph.is_on_trunk(gate) or not on_trunk for gate in in_the_way)


def _most_change_in_loss(recording: Recording, gradient: float) -> float:
    """If each output value moved by its own size, or by 1. The largest reading stands in for the outputs."""
    norms = (max(1, recording.size(at)) * math.sqrt(recording.numel(at)) for at in recording.readings)
    return gradient * max(norms)


def _spread_by_pooling(recording: Recording) -> dict[str, float]:
    """The factor that makes up for the means after each reading.

    A mean of n values shares its gradient among them, which lowers the norm by the root of n. The weights before it
    add the shares up again, so that is no fault.
    """
    graph = recording.graph
    spread: dict[str, float] = {}
    for at in reversed(recording.readings):
        results = [(reader, result) for reader in graph.readers[at] for result in reader.outputs]
        if not results:
            spread[at] = 1.0
            continue
        reader, result = max(results, key=lambda pair: recording.gradient(pair[1]))
        spread[at] = spread[result]
        pooled = recording.numel(at) / sum(map(recording.numel, reader.outputs))
        if pooled > 1 and not reader.has_parameters and recording.gradient(at) > 0:
            measured = recording.gradient(result) / recording.gradient(at)
            spread[at] *= max(1.0, min(measured, math.sqrt(pooled)))
    return spread

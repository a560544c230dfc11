"""Faults in the weights: all alike, far too small or far too large.

A layer's gain is the factor by which it changes the size of its input, which makes one limit fit any width.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from ..calls import LayerCall
from ..findings import Finding
from ..measures import looks_random, rms
from ..recording import Recording
from ..wiring import GraphStep
from .fit import fits
from .symptom import Symptom, figure

USUAL_GAIN = (0.25, 2.5)
"""PyTorch's, Xavier's and Kaiming's lie within. A gain outside is blamed only if something after it goes wrong."""
HARMFUL_GAIN = (0.01, 5.0)
"""A gain outside is a fault by itself. `normal(std=0.02)` is within, at any width."""
_REACHED_IN_TRAINING = 20.0
"""Training takes the gain of a last layer, or of one before a norm, well past 5."""
_SEVERAL = 3


def usual_start(recording: Recording) -> str:
    if recording.graph.has_config:
        return 'leave init out, or use init={"weight": kaiming_normal()}'
    return "keep PyTorch's own initialization, or use nn.init.kaiming_normal_"


def faults(recording: Recording) -> Iterator[Finding]:
    steps = [step for step in recording.graph.steps if step.trains and step.calls.layers]
    alike = [finding for step in steps if (finding := _alike(recording, step))]
    yield from alike
    if fits(recording):
        return
    others = [step for step in steps if all(step.at != finding.at for finding in alike)]
    others = [step for step in others if not _is_scaled_for_gradients(recording, step)]
    yield from (_too_small(recording, step) for step in others if _is_tiny(recording, step))
    # In narrow layers the same mistake gives a smaller gain, which does harm by adding up.
    large = [step for step in others if _is_large(recording, step) and is_new(step)]
    huge = [step for step in others if _is_huge(recording, step)]
    if huge or sum(map(_is_beyond_training, large)) >= _SEVERAL:
        yield from (_too_large(recording, step) for step in others if step in large or step in huge)


def blame(recording: Recording, symptom: Symptom) -> list[Finding]:
    """The layers whose unusual weights account for a symptom."""
    if symptom.suspect == "large weights":
        run = _run_up_to(recording, symptom.at)
        return [_too_large(recording, step) for step in run if _is_large(recording, step)]
    if symptom.suspect == "small weights":
        graph = recording.graph
        related = [step for step in graph.steps if graph.is_on_trunk(step) and _is_small(recording, step)]
        return [_too_small(recording, step) for step in related]
    return []


def is_gate(recording: Recording, step: GraphStep) -> bool:
    """Whether it starts at or near zero on purpose, to switch a branch off. It passes gradients once it has trained."""
    if step.is_checkpoint or not step.trains:
        return False
    if any(layer.gain < 2 * HARMFUL_GAIN[0] for layer in step.calls.layers):
        return True
    scales = (
        parameter
        for name, parameter in step.module.named_parameters()
        if parameter.requires_grad and parameter.squeeze().dim() < 2 and not name.endswith(("bias", "beta"))
    )
    return not step.calls.layers and any(rms(parameter) <= 0.02 for parameter in scales)


def _alike(recording: Recording, step: GraphStep) -> Finding | None:
    where = recording.where(step.at)
    if not any(layer.gain != 0 for layer in step.calls.layers):
        # A last layer has a gradient at once, and many networks start theirs or a branch's at zero.
        is_last = recording.graph.is_last_layer(step) or _has_shortcut(recording, step)
        if is_last and len(step.calls.layers) == 1:
            return None
        message = f"The weights of {where} are all zero, so its units are alike and none sees the input"
        return Finding(
            "symmetric", step.at, message, f"{usual_start(recording)}; only a last layer should start at zero"
        )
    for layer in step.calls.layers:
        matrix = layer.matrix
        if len(matrix) > 1 and layer.groups == 1 and layer.gain > 0 and torch.equal(matrix[1:], matrix[:-1]):
            message = f"All {len(matrix):,} units of {where} have the same weights, so they compute the same thing"
            return Finding("symmetric", step.at, message, f"weights must start at random: {usual_start(recording)}")
    return None


def _is_scaled_for_gradients(recording: Recording, step: GraphStep) -> bool:
    """Whether a branch starts as `kaiming_normal_(mode="fan_out")` makes it.

    That gives a narrowing layer a large gain. torchvision starts its squeeze-and-excitation layers so.
    """
    layer = step.layer
    if layer is None or recording.graph.has_config or recording.graph.is_on_trunk(step):
        return False
    backward_gain = layer.gain * math.sqrt(len(layer.matrix) / layer.inputs)
    return math.isclose(backward_gain, math.sqrt(2), rel_tol=0.15)


def _largest(step: GraphStep) -> LayerCall:
    return max(step.calls.layers, key=lambda layer: layer.gain)


def is_new(step: GraphStep) -> bool:
    """Whether its weights are as an initializer left them."""
    return looks_random(_largest(step).matrix)


def _is_small(recording: Recording, step: GraphStep) -> bool:
    if not step.calls.layers or not 0 < _largest(step).gain < USUAL_GAIN[0]:
        return False
    graph = recording.graph
    return not (graph.is_last_layer(step) or graph.is_normalized(step) or _has_shortcut(recording, step))


def _has_shortcut(recording: Recording, step: GraphStep) -> bool:
    """Whether a node whose weights are small passes its input on all the same, as a residual block does."""
    if step.layer and not step.is_custom:
        return False
    return (
        not step.inputs or recording.readings[step.at].std > recording.readings[recording.largest_input(step)].std / 2
    )


def _is_tiny(recording: Recording, step: GraphStep) -> bool:
    if not _is_small(recording, step) or _largest(step).gain >= HARMFUL_GAIN[0]:
        return False
    return _largest(step).gain * recording.size(recording.largest_input(step)) < HARMFUL_GAIN[0] * 10


def _is_large(recording: Recording, step: GraphStep) -> bool:
    if not step.calls.layers or recording.graph.is_normalized(step):
        return False
    return _largest(step).gain > USUAL_GAIN[1]


def _is_beyond_training(step: GraphStep) -> bool:
    """Whether an initializer made the weights large. A high learning rate takes random ones to a gain of about 3."""
    scheme = getattr(step.options.init.get("weight"), "scheme", None)
    return scheme in ("normal", "truncated_normal", "uniform") or _largest(step).gain > 3.5


def _is_huge(recording: Recording, step: GraphStep) -> bool:
    graph = recording.graph
    gain = _largest(step).gain
    if not gain > HARMFUL_GAIN[1]:
        return False
    if step.layer and recording.largest_input(step) in graph.unlearned and recording.size(step.at) < 2:
        return False  # they make up for a small or one-hot input
    was_chosen = "weight" in step.options.init or "weight" in step.options.tie
    grows_in_training = graph.is_normalized(step) or (step.layer is not None and graph.is_head(step))
    if gain < _REACHED_IN_TRAINING and grows_in_training and not was_chosen:
        return False
    return is_new(step)


def _run_up_to(recording: Recording, at: str) -> list[GraphStep]:
    """The nodes that set the size of a reading's values: those since the last norm, in order."""
    run = []
    step = recording.graph.makers.get(at)
    while step and step.inputs and not step.normalizes:
        run.append(step)
        step = recording.graph.makers.get(recording.largest_input(step))
        if step and step.activation and step.activation.function in ("tanh", "sigmoid", "softmax"):
            break
    return run[::-1]


def _too_large(recording: Recording, step: GraphStep) -> Finding:
    gain = figure(_largest(step).gain)
    message = f"The weights of {recording.where(step.at)} are too large: they multiply the size of its input by {gain}"
    if tied_to := step.options.tie.get("weight"):
        owner = tied_to.partition(".")[0]
        remedy = f'they are those of {owner}, so give that init={{"weight": normal(std=0.02)}}'
    elif is_new(step):
        remedy = f"{usual_start(recording)}, which keeps the size"
    else:
        remedy = "if training made them so, start again with a lower learning rate or with weight decay"
    return Finding("exploding", step.at, message, remedy)


def _too_small(recording: Recording, step: GraphStep) -> Finding:
    gain = figure(_largest(step).gain)
    message = f"The weights of {recording.where(step.at)} are too small: they multiply the size of its input by {gain}"
    return Finding("vanishing", step.at, message, f"{usual_start(recording)}, which keeps the size")

"""What a probe looked for, and what it could not."""

from __future__ import annotations

from typing import NamedTuple

from ...text import listing
from .checks.fit import fits
from .checks.loss import scoring_uses
from .checks.weights import is_gate
from .recording import Recording


class Coverage(NamedTuple):
    looked_for: dict[str, str]
    """The faults, by the part that they would be in."""
    limits: list[str]
    """Sentences about what this run could not show."""


def scope_of(recording: Recording) -> Coverage:
    looked_for = {
        "Data": "NaN, constant or identical examples, unscaled values",
        "Weights": "zero, all alike, too small, too large",
        "Layers": "a missing activation, heavy dropout, batch norm on too few values",
        "Values": "NaN, overflow, dead or saturated units, a signal that explodes or fades",
    }
    limits = []
    if not recording.has_loss:
        limits.append("No loss was given, so the labels, the loss and the gradients were not checked.")
    elif recording.loss is None:
        limits.append("The loss could not be computed, so the gradients were not checked.")
    else:
        if scoring_uses(recording):
            looked_for["Loss"] = "wrong labels or targets, the wrong last activation, broadcasting, the wrong sign"
        else:
            limits.append("The loss has no step that probe knows, so its targets and its sign were not checked.")
        looked_for["Gradients"] = "NaN, frozen or cut off, an unused output, vanishing, exploding"

    if fits(recording):
        limits.append("The model already fits this batch, so the sizes of its weights and values count as no fault.")
    if recording.batch_size == 1:
        limits.append("One example cannot show whether the output depends on the input.")
    graph = recording.graph
    limits += graph.remarks
    if checkpoints := [step.node.id for step in graph.steps if step.is_checkpoint]:
        limits.append(f"The layers inside {listing(checkpoints, most=3)} were not examined.")
    closed = [
        step.node.id
        for step in graph.steps
        if is_gate(recording, step)
        and any(at in recording.reached and not recording.gradient(at) for at in step.inputs)
        and recording.readings[step.at].parameter_gradient
    ]
    if closed:
        limits.append(f"No gradient passes the zero weights of {listing(closed, most=3)} until the first step.")
    return Coverage(looked_for, limits)

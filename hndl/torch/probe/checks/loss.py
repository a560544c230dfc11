"""Faults in the loss: each call that scores the output, and then the direction in which the whole pushes."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..findings import Finding
from ..loss_trace import CRITERIA, LossCall
from ..recording import Recording
from . import predictions, targets


def faults(recording: Recording) -> Iterator[Finding]:
    if name := recording.trace.swapped:
        message = f"{name} gets the labels as its prediction, and the output as its target"
        yield Finding("loss", None, message, f"swap them: {name}(out, labels)")
    scoring = scoring_uses(recording)
    found = [targets.broadcast(use) for use in recording.trace.uses]
    if not any(found):
        softmaxes = [use for use in recording.trace.uses if use.function == "log_softmax" and use not in scoring]
        found = [_fault_of(recording, use) for use in (*softmaxes, *scoring)]
    # A loss often makes one mistake in several terms.
    by_place = {(finding.kind, finding.at): finding for finding in reversed(found) if finding}
    yield from reversed(by_place.values())
    if not by_place and (finding := _wrong_direction(recording, scoring)):
        yield finding
    if at := recording.looks_ahead:
        message = f"The labels are the next tokens, but {recording.where(at)} lets each position see those after it"
        remedy = "pass causal=True to attention and convolutions, and let no recurrent layer be bidirectional"
        yield Finding("leak", at, message, remedy)


def scoring_uses(recording: Recording) -> list[LossCall]:
    """The calls of PyTorch's losses or, if there is none, the steps that look most like a hand-written one."""

    def calls_of(*functions: str) -> list[LossCall]:
        return [use for use in recording.trace.uses if use.function in functions]

    logarithms = [
        use for use in calls_of("log") if predictions.last_step(recording, use).function in ("softmax", "sigmoid")
    ]
    differences = [
        use for use in calls_of("sub", "rsub") if use.target is not None and use.target.shape == use.prediction.shape
    ]
    return calls_of(*CRITERIA) or calls_of("log_softmax") or logarithms or differences or calls_of("cosine_similarity")


def _fault_of(recording: Recording, use: LossCall) -> Finding | None:
    finding = predictions.too_few_classes(recording, use) or targets.wrong_labels(recording, use)
    if finding or use.prediction.isnan().any():
        return finding
    wrong_values = targets.wrong_values(use)
    if wrong_values and wrong_values.kind != "unscaled":
        return wrong_values
    return predictions.mismatch(recording, use) or wrong_values


def _wrong_direction(recording: Recording, scoring: list[LossCall]) -> Finding | None:
    """One term may be maximized on purpose, as an adversary's is, so it is a fault only if all are."""
    used = [use for use in scoring if use.slope is not None and use.slope.any()]
    if not used:
        return None
    if all(map(_is_reversed, used)):
        message = "The loss falls as the output gets worse, so training would move away from the targets"
        remedy = "check its sign: an optimizer minimizes, so an error takes a plus and a likelihood a minus"
        return Finding("loss", None, message, remedy)
    if all(map(_is_unsigned, used)):
        message = "The loss adds up signed differences, so errors cancel and it has no minimum"
        return Finding("loss", None, message, "square them or take their abs(), as mse_loss and l1_loss do")
    return None


def _is_reversed(use: LossCall) -> bool:
    assert use.slope is not None
    slopes = use.slope[use.slope != 0]
    if use.function in CRITERIA:
        return bool((slopes < 0).all())
    if use.function in ("sub", "rsub"):
        return bool((use.slope * _difference(use) <= 0).all())
    # Rewards and entropies weight a logarithm unevenly, and with either sign.
    return bool(slopes[0] > 0) and bool((slopes == slopes[0]).all())


def _is_unsigned(use: LossCall) -> bool:
    if use.function not in ("sub", "rsub") or use.slope is None:
        return False
    difference = _difference(use)
    has_both_signs = bool((difference > 0).any() and (difference < 0).any())
    return has_both_signs and bool((use.slope == use.slope.flatten()[0]).all())


def _difference(use: LossCall) -> torch.Tensor:
    assert use.target is not None
    difference = use.prediction - use.target.to(use.prediction)
    return difference if use.function == "sub" else -difference

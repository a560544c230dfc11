"""How the loss compares with that of a guess."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch.nn import functional as F

from ..findings import Finding
from ..loss_trace import BINARY, REGRESSING, LossCall
from ..recording import Recording
from ..statistics import widened
from .symptom import Symptom, figure

_SURE_AND_WRONG = 5.0
"""This much cross-entropy above a guess's gives the right class 150 times less than an even chance."""


def fits(recording: Recording) -> bool:
    """Whether the model does far better than a guess. If so, it has trained, and odd statistics are no fault."""
    scores = [score for use in recording.trace.uses if (score := _score(recording, use))]
    return bool(scores) and recording.batch_size >= 4 and all(loss < guess / 2 for loss, guess in scores)


def has_score(recording: Recording) -> bool:
    return any(_score(recording, use) for use in recording.trace.uses)


def symptoms(recording: Recording) -> Iterator[Symptom]:
    for use in recording.trace.uses:
        if use.function in REGRESSING or use.function in ("sub", "rsub") or not (score := _score(recording, use)):
            continue
        loss = score[0]
        even = math.log(2 if use.function in BINARY else use.classes)
        if loss > max(3 * even, even + _SURE_AND_WRONG):
            at = recording.graph.outputs[min(use.origin.outputs)]
            effect = f"{use.function} is {figure(loss)}, where an even guess gives {figure(even)}"
            remedy = (
                "if it is new, make its last layer's values smaller; if it is trained, check that the labels are "
                "these examples' own, and that the inputs are scaled as in training"
            )
            finding = Finding("loss", at, f"The model is sure and wrong: {effect}", remedy)
            yield Symptom(finding, at, effect, "large weights")


def _score(recording: Recording, use: LossCall) -> tuple[float, float] | None:
    """The mean loss, whatever the user's reduction and weights, and that of an answer that takes no learning."""
    if use.target is None or use.would_fail():
        return None
    prediction = widened(use.prediction)
    if use.labels is not None and len(use.labels):
        loss = F.cross_entropy(prediction, use.target.long(), ignore_index=use.ignore_index)
        return float(loss), _entropy(use.labels.unique(return_counts=True)[1])
    if use.target.shape != prediction.shape or prediction.numel() < 2:
        return None
    target = use.target.to(prediction)
    if use.function == "cross_entropy":
        totals = target.movedim(use.dim, 0).reshape(use.classes, -1).sum(1)
        return float(F.cross_entropy(prediction, target)), _entropy(totals)
    if use.function in BINARY:
        loss = getattr(F, use.function)(prediction, target)
        return float(loss), _entropy(torch.stack([target.sum(), (1 - target).sum()]))
    if use.function in REGRESSING or use.function in ("sub", "rsub"):
        # A denoiser with a skip connection starts out as good as its input, without having learned anything.
        inputs = [widened(x).to(target) for x in recording.inputs.values() if x.shape == target.shape]
        guesses = [target.mean(0).expand_as(target), *(x for x in inputs if not x.equal(target))]
        return float(F.mse_loss(prediction, target)), min(float(F.mse_loss(guess, target)) for guess in guesses)
    return None


def _entropy(counts: torch.Tensor) -> float:
    return float(torch.special.entr(counts / counts.sum()).sum())

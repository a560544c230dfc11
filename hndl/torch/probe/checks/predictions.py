"""An output that is not what its loss takes: logits, probabilities, their logarithms, or numbers in some range."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from ..findings import Finding
from ..loss_trace import REGRESSING, LossCall, within
from ..recording import Recording
from ..statistics import widened
from ..wiring import GraphStep
from .symptom import figure

_TAKE_LOGITS = ("cross_entropy", "log_softmax", "binary_cross_entropy_with_logits")
_RANGES = {
    "sigmoid": (0.0, 1.0),
    "hardsigmoid": (0.0, 1.0),
    "softmax": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "softplus": (0.0, math.inf),
    "gelu": (-0.17, math.inf),
    "silu": (-0.28, math.inf),
    "mish": (-0.31, math.inf),
    "hardswish": (-0.375, math.inf),
    "elu": (-1.0, math.inf),
    "selu": (-1.76, math.inf),
}
"""The values that each activation can give."""


class LastStep(NamedTuple):
    """What last changed a prediction's values. It is a node of the network, or else a call in the loss."""

    function: str | None
    where: str
    node: GraphStep | None = None

    @property
    def at(self) -> str | None:
        return self.node.at if self.node else None


def last_step(recording: Recording, use: LossCall) -> LastStep:
    if use.origin.step is not None:
        return LastStep(use.origin.step, f"the {use.origin.step} in the loss")
    graph = recording.graph
    at = graph.outputs[min(use.origin.outputs)]
    while (step := graph.makers.get(at)) and _only_moves(recording, step):
        [at] = step.inputs
    function = step.activation.function if step and step.activation else None
    return LastStep(function, recording.where(at), step)


def _only_moves(recording: Recording, step: GraphStep) -> bool:
    if step.category != "shape" or len(step.inputs) != 1:
        return False
    return sum(map(recording.numel, step.outputs)) == recording.numel(step.inputs[0])


def too_few_classes(recording: Recording, use: LossCall) -> Finding | None:
    if use.function not in ("cross_entropy", "nll_loss", "log_softmax"):
        return None
    remedy = "for two classes, use binary_cross_entropy_with_logits, or give the last layer 2 outputs"
    if use.classes == 1:
        message = f"{use.function} gets one logit for each example, so its only class always has the probability 1"
        return Finding("loss", None, message, remedy)
    spans_batch = use.dim % use.prediction.dim() == 0 and use.classes == recording.batch_size
    if spans_batch and use.origin.step is None:
        message = f"{use.function} takes the {use.classes:,} examples of the batch for the classes"
        return Finding("loss", None, message, remedy if use.prediction.dim() == 1 else "use the classes' axis: dim=1")
    return None


def mismatch(recording: Recording, use: LossCall) -> Finding | None:
    last = last_step(recording, use)
    if use.function in _TAKE_LOGITS:
        return _not_logits(use, last)
    if use.function in ("nll_loss", "kl_div"):
        return _not_log_probabilities(use, last)
    if use.function == "binary_cross_entropy":
        return _not_probabilities(use, last)
    if use.function in (*REGRESSING, "sub", "rsub"):
        return _out_of_reach(use, last)
    return None


def _not_logits(use: LossCall, last: LastStep) -> Finding | None:
    if last.function in ("softmax", "sigmoid") or _are_probabilities(use):
        own = "sigmoid" if use.function.startswith("binary") else "softmax"
        message = f"{use.function} takes logits and applies its own {own}, but gets probabilities from {last.where}"
        step = last.function if last.function in _RANGES else own
        return Finding("loss", last.at, message, f"remove the {step} for training, and apply it only when you predict")
    if last.function in _RANGES:
        message = f"{use.function} takes logits of any size and sign, but {last.where} limits them"
        return Finding("loss", last.at, message, f"remove the {last.function}: the last layer needs no activation")
    if last.node and last.node.category == "regularization" and last.node.calls.dropout:
        message = f"{last.where} sets logits to zero at random, the right class's too"
        return Finding("dropout", last.at, message, "move it before the last layer")
    return None


def _not_log_probabilities(use: LossCall, last: LastStep) -> Finding | None:
    if last.node is None and last.function not in (*_RANGES, "log_softmax"):
        return None  # weighted on purpose, as in a focal loss
    values = widened(use.prediction)
    axes = {use.dim, -1} if use.function == "kl_div" else {use.dim}
    if any(_is_near(values.logsumexp(axis), 0) for axis in axes):
        return None
    if last.function == "log_softmax":
        message = f"{use.function} has the classes on axis {use.dim}, but the log_softmax is along another"
        return Finding("loss", None, message, f"write log_softmax(dim={use.dim})")
    if _are_probabilities(use):
        message = f"{use.function} takes log-probabilities, but gets probabilities from {last.where}"
        return Finding("loss", last.at, message, "remove the softmax, and pass out.log_softmax(1)")
    if use.function == "kl_div" and bool((values <= 0).all()):
        return None  # the logarithms of separate probabilities
    remedy = "use cross_entropy, which takes logits" if use.function == "nll_loss" else "pass out.log_softmax(1)"
    return Finding("loss", None, f"{use.function} takes log-probabilities, but gets logits from {last.where}", remedy)


def _not_probabilities(use: LossCall, last: LastStep) -> Finding | None:
    comes_from_layer = last.node is not None and last.node.layer is not None
    if within(use.prediction, 0, 1) and not comes_from_layer:
        return None
    values = f"from {figure(float(use.prediction.min()))} to {figure(float(use.prediction.max()))}"
    message = f"binary_cross_entropy takes probabilities, but gets values {values} from {last.where}"
    return Finding("loss", None, message, "use binary_cross_entropy_with_logits, with no activation before it")


def _out_of_reach(use: LossCall, last: LastStep) -> Finding | None:
    if last.function not in _RANGES or use.target is None or use.target.shape != use.prediction.shape:
        return None
    low, high = _RANGES[last.function]
    margin = 0.1  # noise and resampling take pixels a little outside their range
    outside = (use.target < low - margin) | (use.target > high + margin)
    if outside.float().mean() < 0.05:
        return None
    reach = f"nothing below {low:g}" if high == math.inf else f"only {low:g} to {high:g}"
    targets = f"from {figure(float(use.target.min()))} to {figure(float(use.target.max()))}"
    message = f"The targets run {targets}, but {last.where} gives {reach}"
    return Finding("loss", last.at, message, f"remove the {last.function}, or scale the targets to its range")


def _are_probabilities(use: LossCall) -> bool:
    values = widened(use.prediction)
    if values.dim() < 2 or not within(values, 0, 1):
        return False
    return any(values.shape[axis] > 1 and _is_near(values.sum(axis), 1) for axis in (use.dim, -1))


def _is_near(values: torch.Tensor, wanted: float) -> bool:
    return within(values, wanted - 0.03, wanted + 0.03)  # room for bfloat16's rounding

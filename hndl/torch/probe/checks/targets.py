"""Faults in what the loss compares the output with: its shape, its range and its values."""

from __future__ import annotations

import math

import numpy
import torch

from ....shapes import format_shape
from ....text import count
from ..findings import Finding, Kind
from ..lookahead import labels_repeat
from ..loss_trace import BINARY, REGRESSING, LossCall, within
from ..measures import largest_feature
from ..recording import Recording
from .symptom import figure

LARGE_TARGET = 30.0
_ENOUGH_EXAMPLES = 16
"""Fewer can all be of one class by chance."""


def broadcast(use: LossCall) -> Finding | None:
    """Whether each prediction is compared with every example's target, and not with its own alone."""
    if use.target is None or use.function not in (*REGRESSING, "sub", "rsub", "mul"):
        return None
    own = use.prediction.shape
    other = use.target.shape
    joint = numpy.broadcast_shapes(own, other)  # PyTorch's imports sympy, which takes seconds
    grows = math.prod(joint) > math.prod(own)
    if use.function in REGRESSING:
        is_one_for_all = len(other) == len(own) > 1 and other[0] == own[0] and math.prod(other) == own[0]
        is_fault = grows or (is_one_for_all and other != own)
    else:  # by hand, tensors of one rank are broadcast on purpose, as for all pairwise distances
        is_fault = grows and len(own) != len(other) and math.prod(own) == math.prod(other)
    if not is_fault:
        return None
    name = use.function if use.function in REGRESSING else "The loss"
    message = (
        f"{name} broadcasts the output {format_shape(own)} and the target {format_shape(other)} to "
        f"{format_shape(joint)}, so it compares values that do not belong together"
    )
    return Finding("loss", None, message, _same_shape(own, other))


def _same_shape(own: torch.Size, other: torch.Size) -> str:
    if math.prod(own) == math.prod(other):
        return "give both one shape, as with target.view_as(out)"
    return "give both one shape; for class numbers, use cross_entropy"


def wrong_labels(recording: Recording, use: LossCall) -> Finding | None:
    if use.has_float_labels:
        return Finding("labels", None, f"{use.function} gets class numbers as floats", "pass labels.long()")
    if use.function in BINARY and use.target is not None and use.target.shape != use.prediction.shape:
        shapes = f"{format_shape(use.prediction.shape)}, but gets {format_shape(use.target.shape)}"
        message = f"{use.function} needs targets of the output's shape, {shapes}"
        return Finding("labels", None, message, _same_shape(use.prediction.shape, use.target.shape))
    labels = use.labels
    if labels is None or use.target is None:
        return None
    if use.has_misshapen_labels:
        return _misshapen(use, use.target)
    if not len(labels):
        message = f"Every label is {use.ignore_index}, which {use.function} ignores"
        return Finding("labels", None, message, "check how the labels are masked, and the ignore_index")
    low = int(labels.min())
    high = int(labels.max())
    if use.has_stray_labels:
        message = f"The labels run from {low} to {high}, but the output has the classes 0 to {use.classes - 1}"
        if low < 0:
            remedy = f"number the classes from 0; if {low} marks padding, pass ignore_index={low}"
        elif low >= 1 and high == use.classes:
            remedy = "number the classes from 0: labels - 1"
        else:
            remedy = f"number the classes from 0 without gaps, or give the last layer {high + 1} outputs"
        return Finding("labels", None, message, remedy)
    if low == high and recording.batch_size >= _ENOUGH_EXAMPLES and len(labels) >= _ENOUGH_EXAMPLES:
        message = f"All {len(labels):,} labels are {low}"
        return Finding("labels", None, message, "shuffle the data, and check how the labels are read")
    for at, ids in recording.inputs.items():
        # With a bottleneck on the way, copying the input is an autoencoder's task.
        keeps_tokens = all(len(recording.readings[step.at].shape) > 2 for step in recording.graph.steps)
        if keeps_tokens and labels_repeat(ids, use, shift=0):
            message = f"The labels are the ids of {at} themselves, so the model need only copy its input"
            return Finding("leak", None, message, "to predict the next token, pass ids[:, :-1] and score ids[:, 1:]")
    return None


def _misshapen(use: LossCall, target: torch.Tensor) -> Finding:
    shape = use.prediction.shape
    message = (
        f"{use.function} reads axis {use.dim} of {format_shape(shape)} as the classes, so it needs labels "
        f"{format_shape(use.label_shape)}, not {format_shape(target.shape)}"
    )
    if target.shape == shape[:-1]:
        remedy = "put the classes on axis 1 with out.movedim(-1, 1)"
    elif target.shape == shape:
        remedy = "for one-hot labels, pass labels.argmax(1)"
    elif target.numel() == math.prod(use.label_shape):
        remedy = "drop the labels' extra axis, as with labels.squeeze(1)"
    else:
        remedy = "pass the labels of this batch, one for each prediction"
    return Finding("labels", None, message, remedy)


def wrong_values(use: LossCall) -> Finding | None:
    """For a target of numbers or probabilities."""
    target = use.target
    if target is None or use.labels is not None or not target.numel():
        return None
    if missing := int((~target.isfinite()).sum()):
        if use.function == "kl_div" and not target.isnan().any():
            return None  # with log_target, minus infinity is a probability of 0
        message = f"The target has {count(missing, 'value that is', 'values that are')} not finite"
        kind: Kind = "nan" if target.isnan().any() else "infinity"
        return Finding(kind, None, message, "drop those examples, or leave them out before the loss is computed")

    values = f"from {figure(float(target.min()))} to {figure(float(target.max()))}"
    if use.function in BINARY and not within(target, 0, 1):
        remedy = "map -1 and 1 with (y + 1) / 2, and pixels with y / 255; for several classes, use cross_entropy"
        return Finding("labels", None, f"{use.function} needs targets from 0 to 1, but they run {values}", remedy)
    if use.function == "cross_entropy" and not within(target, 0, 1):
        message = f"cross_entropy reads float targets as probabilities, but they run {values}"
        return Finding("labels", None, message, "pass class numbers as int64, one for each example")
    if use.function in (*REGRESSING, "sub", "rsub") and target.shape == use.prediction.shape:
        size = largest_feature(target)
        if size > LARGE_TARGET and size > 10 * largest_feature(use.prediction):
            message = f"The targets run {values}, far beyond the output, which would take very long to get there"
            remedy = "standardize them with (y - mean) / std, and undo that when you predict"
            return Finding("unscaled", None, message, remedy)
    return None

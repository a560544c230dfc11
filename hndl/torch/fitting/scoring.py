"""Apply the loss and the metrics to a batch."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from ...errors import HNDLError
from ..probe.loss_trace import CRITERIA, LossCall
from .pairs import Pair, by_name, pairs_of
from .scores import OF_CLASSES, OF_NUMBERS, Score, is_among, is_pytorchs, name_of, named_metrics, read_score

_IGNORED = -100


class Measured(NamedTuple):
    """A metric's sum over one batch, and what to divide that by."""

    name: str
    total: float
    weight: float


class Scoring:
    def __init__(self, loss: object, metrics: object) -> None:
        self._by_output: dict[str, Score] | None = None
        if isinstance(loss, Mapping):
            self._by_output = {name: read_score(each, "loss") for name, each in loss.items()}
        else:
            self._loss = read_score(loss, "loss")
        self._metrics = dict(named_metrics(metrics))
        self._criteria: set[str] = set()
        """The PyTorch losses that the first batch went through. They say whether an output is a logit."""
        self._ignored = _IGNORED
        self._counts_labels = False
        self._class_axes: dict[str, int] = {}
        """For each output with three axes or more, 1 or -1. It holds for a later batch whose shape would allow both."""

    def learn_from(self, uses: Sequence[LossCall], output: Any, target: Any) -> None:
        """Note how the loss read the first batch, so that the metrics and the averages read each batch likewise."""
        self._criteria.update(use.function for use in uses)
        classifying = [use for use in uses if use.labels is not None]
        for use in classifying:
            self._ignored = use.ignore_index
            for name, tensor in by_name(output).items():
                if torch.is_tensor(tensor) and tensor.dim() > 2 and tensor.numel() == use.prediction.numel():
                    is_as_given = tensor.shape == use.prediction.shape and torch.equal(tensor, use.prediction)
                    self._class_axes.setdefault(name, 1 if is_as_given else -1)
        criteria = [use for use in uses if use.function in CRITERIA]
        if len(criteria) == 1 and criteria == classifying and torch.is_tensor(target):
            self._counts_labels = all(
                use.target is not None and use.target.numel() == target.numel() for use in criteria
            )

    def weight(self, target: Any, size: int) -> float:
        """What the batch's loss is the mean over. For PyTorch's cross-entropy that is the labels that count."""
        if not self._counts_labels or not size:
            return size
        loss = None if self._by_output is not None else self._loss
        class_weights = (
            loss.keywords.get("weight") if isinstance(loss, functools.partial) else getattr(loss, "weight", None)
        )
        counted = target != self._ignored
        if not isinstance(class_weights, torch.Tensor):
            return int(counted.sum())
        return float(class_weights[target[counted].long()].sum())

    @property
    def name(self) -> str:
        """Two runs' losses can be compared if this is the same."""
        losses = self._by_output.values() if self._by_output is not None else [self._loss]
        return ", ".join(sorted(self._criteria & CRITERIA) or map(name_of, losses))

    def modules(self) -> list[nn.Module]:
        """Those that may hold tensors, such as the weights of the classes."""
        losses = self._by_output.values() if self._by_output is not None else [self._loss]
        return [each for each in (*losses, *self._metrics.values()) if isinstance(each, nn.Module)]

    def loss(self, output: Any, target: Any) -> torch.Tensor:
        if self._by_output is not None:
            pairs = pairs_of(output, target, list(self._by_output))
            terms = [self._applied(function, pair) for function, pair in zip(self._by_output.values(), pairs)]
        elif is_pytorchs(self._loss):
            terms = [self._applied(self._loss, pair) for pair in pairs_of(output, target)]
        else:
            terms = [self._loss(output, target)]
        for term in terms:
            if not isinstance(term, torch.Tensor) or term.numel() != 1:
                kind = f"the shape {list(term.shape)}" if isinstance(term, torch.Tensor) else f"a {type(term).__name__}"
                remedy = "return the batch's mean as a tensor, without .item()"
                raise HNDLError("E_ARGUMENT", f"the loss gives {kind}, and not one number", help=remedy)
        return sum(terms[1:], terms[0])

    def measure(self, output: Any, target: Any, size: int) -> Iterator[Measured]:
        for name, metric in self._metrics.items():
            if metric is not None and not is_pytorchs(metric):
                yield Measured(name, float(torch.as_tensor(metric(output, target)).float().mean()) * size, size)
                continue
            for pair in self._pairs_for(metric, output, target):
                key = f"{pair.name}_{name}" if pair.name else name
                if metric is None:
                    hits = self._hits(pair)
                    yield Measured(key, float(hits.sum()) * bool(size), hits.numel() * bool(size))
                else:
                    _check_alike(name, metric, pair)
                    yield Measured(key, float(self._applied(metric, pair)) * size, size)

    def _pairs_for(self, metric: Score | None, output: Any, target: Any) -> list[Pair]:
        """Of several outputs, a metric of classes takes those with labels, and one of numbers takes the others."""
        pairs = pairs_of(output, target, None if self._by_output is None else list(self._by_output))
        of_classes = metric is None or is_among(metric, OF_CLASSES)
        suitable = [pair for pair in pairs if _has_labels(pair) == of_classes]
        return suitable or pairs

    def _applied(self, function: Score, pair: Pair) -> torch.Tensor:
        """Labels may have been read as floats, and numbers as integers."""
        _, output, target = pair
        if is_among(function, OF_NUMBERS):
            target = target.to(output.dtype)
        elif is_among(function, OF_CLASSES) and target.dim() < output.dim():
            if target.dtype != torch.int64 and bool((target.long() == target).all()):
                target = target.long()
            if self._class_axis(pair) == -1:
                output = output.movedim(-1, 1)
        return function(output, target)

    def _class_axis(self, pair: Pair) -> int | None:
        """PyTorch has the classes on axis 1, and a model of tokens has them last."""
        name, output, target = pair
        by_axis = {1: output.shape[:1] + output.shape[2:], -1: output.shape[:-1]}
        fitting = [axis for axis, shape in by_axis.items() if shape == target.shape and output.dim() > 1]
        if output.dim() < 3 or len(fitting) < 2:
            return fitting[0] if fitting else None
        known = self._class_axes.get(name) or self._class_axes.get("out") or self._class_axes.get("logits")
        if known is None and output.dim() == 3:
            message = f"the output is {list(output.shape)}, so its classes could be on axis 1 or on the last"
            remedy = "say which with a function, such as loss=lambda out, y: F.cross_entropy(out.mT, y) for the last"
            raise HNDLError("E_TRAINING", message, help=remedy)
        return known or 1

    def _hits(self, pair: Pair) -> torch.Tensor:
        _, output, target = pair
        axis = self._class_axis(pair)
        if axis and output.shape[axis] > 1:
            return (output.argmax(axis) == target)[target != self._ignored]
        if output.shape == target.shape and self._criteria & {"cross_entropy", "kl_div"}:
            return output.argmax(1) == target.argmax(1)
        takes_logits = "binary_cross_entropy_with_logits" in self._criteria
        if output.numel() == target.numel() and takes_logits != ("binary_cross_entropy" in self._criteria):
            return (output.reshape(target.shape) > (0 if takes_logits else 0.5)) == (target > 0.5)
        message = f"accuracy cannot tell the classes from an output {list(output.shape)} and its target"
        remedy = "it goes with a cross-entropy; for anything else, pass a function of the output and the target"
        raise HNDLError("E_ARGUMENT", f"{message} {list(target.shape)}", help=remedy)


def _has_labels(pair: Pair) -> bool:
    return not pair.target.is_floating_point() or pair.target.dim() < pair.output.dim()


def _check_alike(name: str, metric: Score, pair: Pair) -> None:
    if is_among(metric, OF_NUMBERS) and pair.output.shape != pair.target.shape:
        message = f"{name} needs an output and a target of one shape, not {list(pair.output.shape)}"
        remedy = "reshape the targets, or pass a function of the output and the target"
        raise HNDLError("E_ARGUMENT", f"{message} and {list(pair.target.shape)}", help=remedy)

"""Losses and metrics by name, and the kinds of loss that PyTorch has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from torch import nn
from torch.nn import functional as F

from ...errors import HNDLError
from ...text import did_you_mean
from ...values import brief

Score: TypeAlias = Callable[[Any, Any], Any]
"""A function of a batch's output and its target."""

LOSSES: dict[str, Score] = {
    "cross_entropy": F.cross_entropy,
    "nll": F.nll_loss,
    "binary_cross_entropy": F.binary_cross_entropy,
    "binary_cross_entropy_with_logits": F.binary_cross_entropy_with_logits,
    "mse": F.mse_loss,
    "mae": F.l1_loss,
    "l1": F.l1_loss,
    "smooth_l1": F.smooth_l1_loss,
    "huber": F.huber_loss,
}
OF_CLASSES = (F.cross_entropy, F.nll_loss, nn.CrossEntropyLoss, nn.NLLLoss)
OF_NUMBERS = (
    *(F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.mse_loss, F.l1_loss, F.smooth_l1_loss),
    *(F.huber_loss, nn.BCELoss, nn.BCEWithLogitsLoss, nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
)


def is_among(function: Score, kinds: Iterable[object]) -> bool:
    inner = function.func if isinstance(function, functools.partial) else function
    return inner in kinds or type(inner) in kinds


def is_pytorchs(function: Score) -> bool:
    return is_among(function, OF_CLASSES) or is_among(function, OF_NUMBERS)


def read_score(given: object, role: str) -> Score:
    if isinstance(given, str):
        name = given.lower().removesuffix("_loss")
        if name not in LOSSES:
            known = [*LOSSES, "accuracy"] if role == "metric" else list(LOSSES)
            raise HNDLError("E_ARGUMENT", f"there is no {role} called {given}", help=did_you_mean(name, known, "names"))
        return LOSSES[name]
    if isinstance(given, type):
        message = f"the {role} is the class {given.__name__}"
        raise HNDLError("E_ARGUMENT", message, help=f"make one first: {given.__name__}()")
    if not callable(given):
        remedy = "give a name, or a function of the output and the target"
        raise HNDLError("E_ARGUMENT", f"a {role} cannot be {brief(given)}", help=remedy)
    return given


def named_metrics(metrics: Any) -> Iterator[tuple[str, Score | None]]:
    """`None` stands for the accuracy."""
    if isinstance(metrics, Mapping):
        named = list(metrics.items())
    else:
        listed = metrics if isinstance(metrics, tuple | list | set) else [metrics] if metrics else []
        named = [(name_of(each), each) for each in listed]
    taken = {"loss"}
    for name, metric in named:
        if name in taken or not name:
            message = f"two figures are called {name}" if name else "a metric has no name"
            raise HNDLError("E_ARGUMENT", message, help='name them with a dict: metrics={"name": function}')
        taken.add(name)
        yield str(name), None if metric == "accuracy" else read_score(metric, "metric")


def name_of(metric: object) -> str:
    if isinstance(metric, str):
        return metric
    function = metric.func if isinstance(metric, functools.partial) else metric
    name = getattr(function, "__name__", type(function).__name__)
    return "" if name == "<lambda>" else name

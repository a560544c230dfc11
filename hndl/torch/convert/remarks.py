"""The comments that open a config. Each says one way in which the text is not the whole module."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import torch

from ...text import count, listing, printable
from .steps import INDEX, Network, Wire
from .subject import Subject

_WIDTH = 110


def as_comment(remark: str) -> list[str]:
    return textwrap.wrap(printable(remark), _WIDTH, initial_indent="# ", subsequent_indent="#   ")


def on_kept(reasons: Mapping[str, str]) -> Iterator[str]:
    by_reason = collections.defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"Kept in PyTorch: {listing(names, most=3)}, since {reason}."


def on_left_out(unused: Sequence[str], training_only: int) -> Iterator[str]:
    if training_only:
        yield f"Left out: {count(training_only, 'result')} that the module gives only in training."
    if unused:
        yield f"Left out, since no result depends on them: {listing(unused, most=4)}."


def on_limits(network: Network, subject: Subject, fixed_axes: Sequence[str]) -> Iterator[str]:
    for name in fixed_axes:
        yield f"{name} is fixed at {subject.sizes[name]}: the config could not be shown to hold at other sizes."
    for wire, axis in _unrolled_axes(network):
        positions = f"each of the {wire.shape[axis]} positions on axis {axis} of {wire.name}"
        yield f"This is written out for {positions}. For another number, import the module again."
    if unfrozen := list(_frozen_only_in_the_module(network, subject)):
        yield f"Frozen in the module, but not by this text: {listing(unfrozen, most=4)}."
    if subject.dtype == torch.float64:
        yield "The module is float64, but a model that is built from this text is float32."


def _unrolled_axes(network: Network) -> Iterator[tuple[Wire, int]]:
    """The input axes of which every position is picked by its number, as a loop over time steps does."""
    picked = collections.defaultdict(set)
    for step in network.steps:
        if step.op != INDEX:
            continue
        source = step.inputs[0]
        parts = [part for part in step.arguments["key"].items if part is not None]
        if ... in parts:
            parts[parts.index(...) : parts.index(...) + 1] = [None] * (source.rank - len(parts) + 1)
        for dimension, size, part in zip(source.dimensions, source.shape, parts):
            if isinstance(part, int):
                picked[dimension.leader].add(part % size)
    for wire in network.inputs:
        for axis, dimension in enumerate(wire.dimensions):
            if len(picked[dimension.leader]) == wire.shape[axis] > 1:
                yield wire, axis


def _frozen_only_in_the_module(network: Network, subject: Subject) -> Iterator[str]:
    """`trainable=False` would say too much of a layer that is frozen in part, or that it would put into eval mode."""
    for step in network.steps:
        if step.arguments.get("trainable", False):
            for path in dict.fromkeys(weight.path for weight in step.weights.values()):
                if isinstance(subject.state[path], torch.nn.Parameter) and subject.is_frozen(path):
                    yield path

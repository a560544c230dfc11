"""Axes that the user gave a name, as in `B,T`. A module is converted at one size of each, and then tried at others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import nn

from ...errors import HNDLError
from ...tracing.meta import CPU
from ...tracing.tensors import all_tensors
from .checking import build_empty, fill, is_close
from .drafts import Draft, header_flags
from .draws import repeatable
from .runs import Runs
from .subject import SMALL_BATCH, Subject

_SMALLEST = 8


def named_axes(subject: Subject) -> list[str]:
    return [name for name in subject.sizes if name != subject.examples.batch]


def runs_at_a_size_that_works(subject: Subject) -> Runs:
    """A named axis starts at a usual size, which may be more than the module's longest."""
    names = named_axes(subject)
    first_error = None
    while True:
        try:
            return Runs(subject)
        except HNDLError as error:
            first_error = first_error or error
        smaller = {name: subject.sizes[name] // 2 for name in names if subject.sizes[name] // 2 >= _SMALLEST}
        if not smaller:
            raise first_error
        subject.resize({**subject.sizes, **smaller})


def with_free_axes(checked: Draft, subject: Subject, kept: Mapping[str, str]) -> tuple[Draft, list[str]]:
    """The draft with each name in its header that the config holds for, and the names that it does not hold for."""
    free: list[str] = []
    for name in named_axes(subject):
        candidate = replace(checked, flags=header_flags(checked.network, subject, [*free, name]), model=None)
        if _holds_at_other_sizes(candidate, subject, kept, name):
            checked = candidate
            free.append(name)
    return checked, [name for name in named_axes(subject) if name not in free]


def _holds_at_other_sizes(candidate: Draft, subject: Subject, kept: Mapping[str, str], name: str) -> bool:
    plan = candidate.analysis(subject.parts(kept)).plan
    if plan is None:
        return False
    try:
        model = build_empty(plan, CPU)
    except HNDLError:
        return False
    fill(model, candidate.network.steps, subject.starting_state)
    verdicts = list(_verdicts(model, subject, name))
    return bool(verdicts) and all(verdicts)


def _verdicts(model: nn.Module, subject: Subject, name: str) -> Iterator[bool]:
    """Whether the two agree, for each other size at which both run. Code that pads often treats odd sizes apart."""
    usual = subject.sizes
    try:
        for size in (usual[name] // 2, usual[name] - 1, usual[name] + usual[name] // 4 + 2):
            subject.resize({**usual, name: size})
            expected = _results(subject.copy(), *subject.inputs(SMALL_BATCH))
            inputs = tuple(all_tensors(tuple(subject.inputs(SMALL_BATCH))))
            # A size that the model refuses is no silent difference: its header states the condition.
            if expected and (found := _results(model, inputs, {})):
                yield all(map(is_close, found, expected))
    finally:
        subject.resize(usual)


def _results(module: nn.Module, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[torch.Tensor] | None:
    try:
        with repeatable(), torch.no_grad():
            return [tensor.double() for tensor in all_tensors(module.eval()(*args, **kwargs))]
    except Exception:
        return None

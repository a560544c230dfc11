"""Compare an exported model with the original, at several input sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch

from ...text import shorten
from ..model import Model
from ..runtime.free_axes import batch_axes
from .sample_inputs import exactly, inputs_at, sizes_near

Results = torch.Tensor | list[torch.Tensor] | dict[str, torch.Tensor]


class Trial(NamedTuple):
    """What the original model gives at one size."""

    sizes: dict[str, int]
    inputs: tuple[torch.Tensor, ...]
    results: list[torch.Tensor]
    tolerance: float


class Fault(NamedTuple):
    sizes: dict[str, int]
    problem: str
    """What the exported model does there, such as `gives other results`."""


def trials_around(model: Model, fixed: Mapping[str, int], traced_at: dict[str, int]) -> Iterator[Trial]:
    """The model's results at the traced sizes, the smallest ones, those on either side, and about twice those."""
    plan = model.plan
    tolerance = 1e-3 if model._marker.dtype.itemsize >= 4 else 5e-2
    varying = [size for name, size in traced_at.items() if name not in fixed and name not in batch_axes(plan)]
    traced = min(varying, default=2)
    choices = [
        traced_at,
        sizes_near(plan, fixed, batch=1, start=1, apart=0),
        sizes_near(plan, fixed, batch=1, start=traced - 1, apart=0),
        sizes_near(plan, fixed, batch=2, start=traced + 1, apart=2),
        sizes_near(plan, fixed, batch=4, start=2 * traced + 5, apart=1),
    ]
    for position, sizes in enumerate(choices):
        if sizes in choices[:position]:
            continue
        inputs = inputs_at(model, sizes)
        try:
            with exactly(model.device):
                results = model(*inputs)
        except (RuntimeError, ValueError):  # the model does not take this size either
            continue
        yield Trial(sizes, inputs, as_list(results), tolerance)


def first_fault(run: Callable[..., Results], trials: Iterable[Trial]) -> Fault | None:
    """The first trial at which `run` does not give the model's results."""
    for trial in trials:
        try:
            with exactly(trial.inputs[0].device):
                results = as_list(run(*trial.inputs))
        except Exception as error:
            return Fault(trial.sizes, f"fails ({gist(error)})")
        for given, wanted in zip(results, trial.results, strict=True):
            if not _is_close(given.cpu(), wanted.cpu(), trial.tolerance):
                return Fault(trial.sizes, "gives other results")
    return None


def as_list(results: Results) -> list[torch.Tensor]:
    if isinstance(results, dict):
        return list(results.values())
    return results if isinstance(results, list) else [results]


def _is_close(given: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    """Compares the whole tensors by their norms, since single entries near zero may differ a lot in proportion."""
    if given.shape != wanted.shape:
        return False
    if not wanted.is_floating_point():
        return bool((given == wanted).all())
    finite = wanted.isfinite()
    given = given[finite].double()
    wanted = wanted[finite].double()
    allowed = tolerance * wanted.norm() + 1e-5 * wanted.numel() ** 0.5
    return bool((given - wanted).norm() <= allowed)


def gist(error: BaseException) -> str:
    """The first line of the innermost cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return shorten(lines[0] if lines else type(error).__name__, 240)

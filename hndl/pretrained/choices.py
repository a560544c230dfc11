"""The layers, outputs, towers and readouts that a checkpoint offers, each with a short detail."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..registry import Registry
from ..shapes import format_shape
from . import layer_paths, output_routes
from .backends.backend import OTHER, READS, TAPS
from .backends.providers import provider_of
from .checkpoint import USUAL_LENGTH, Checkpoint, find, recorded
from .request import Refusal, Request

Offers = list[tuple[str, str]]
"""Each value, with a few words about it."""


def layers(request: Request, registry: Registry) -> Offers:
    checkpoint = _checkpoint(request, registry)
    known = checkpoint.description
    if sizes := checkpoint.usual_sizes or known.guessed_sizes:
        with contextlib.suppress(Refusal):
            calls = layer_paths.tappable(checkpoint, sizes)
            times = Counter(call.path for call in calls)
            found: dict[str, str] = {}
            for call in calls:
                shape = f" {_shape(checkpoint, (call.shape or ())[1:])}" if checkpoint.usual_sizes else ""
                again = f", first of {times[call.path]} calls" if times[call.path] > 1 else ""
                found.setdefault(call.path, f"{call.kind}{shape}{again}")
            return list(found.items())
    # No whole pass can be traced, but one that stops early may be.
    return [(path, kind) for path, kind in known.modules.items() if kind not in ("ModuleList", "ModuleDict")]


def outputs(request: Request, registry: Registry) -> Offers:
    checkpoint = _checkpoint(request, registry)
    if sizes := checkpoint.usual_sizes:
        return [(name, _shape(checkpoint, shape)) for name, shape in output_routes.outputs(checkpoint, sizes).items()]
    return [(name, "") for name, ways in checkpoint.description.routes.items() if ways and name not in (TAPS, OTHER)]


def components(request: Request, registry: Registry) -> Offers:
    """The towers of a checkpoint that has several."""
    checkpoint = _checkpoint(request, registry)
    towers = []
    try:  # without component=, such a checkpoint is refused, with advice for each tower
        _ = checkpoint.description
    except Refusal as refusal:
        if refusal.argument != "component":
            raise
        towers = [advice.arguments["component"] for advice in refusal.advice]
    found = []
    for tower in towers:
        with contextlib.suppress(Refusal):
            kind = _checkpoint(replace(request, component=tower), registry).description.kind
            found.append((tower, f"reads {READS[kind]}"))
    return found


def readouts(request: Request, registry: Registry) -> Offers:
    return [(name, f"readout of {request.provider}") for name in sorted(provider_of(request, registry).readouts)]


def _checkpoint(request: Request, registry: Registry) -> Checkpoint:
    """A provider's layers do not depend on its file, so they are known before `sha256=` is written."""
    return recorded(request, registry, "") if request.provider else find(request, registry)


def _shape(checkpoint: Checkpoint, sizes: Sequence[int]) -> str:
    """The usual length of a text is a prime that layers do not have as a size of their own, so it is shown as `T`."""
    text = checkpoint.description.kind == "text" and checkpoint.usual_sizes == (USUAL_LENGTH,)
    return format_shape(("B", *("T" if text and size == USUAL_LENGTH else size for size in sizes)))

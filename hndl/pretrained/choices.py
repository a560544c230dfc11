"""What a checkpoint offers for each argument of `pretrained`, with a short detail for each value."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..registry import Registry
from ..shapes import format_shape
from ..values import FrozenDict
from . import layer_paths, output_routes
from .backends.adapting import last_word
from .backends.backend import OTHER, READS, TAPS
from .backends.providers import provider_of
from .checkpoint import USUAL_LENGTH, Checkpoint, find, recorded
from .request import Refusal, Request
from .sources import layouts, locations

Offers = list[tuple[str, str]]
"""Each value, with a few words about it."""

_CHANNELS = {1: "grey", 3: "colour", 4: "colour, and one more"}
_ADAPTABLE = ("Linear", "Conv1D", "Conv1d", "Conv2d", "Conv3d", "MultiheadAttention", "Embedding")
_LORA_SETTINGS = {
    "r": "the adapters' rank",
    "alpha": "their results are scaled by alpha / r",
    "dropout": "on their input",
    "targets": "the layers to adapt",
}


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


def attention_maps(request: Request, registry: Registry) -> list[tuple[int, str]]:
    blocks = count_blocks(request, registry)
    return [(index, f"block {index + 1} of {blocks}") for index in range(blocks)] + [(-1, "the last")] * bool(blocks)


def count_blocks(request: Request, registry: Registry) -> int:
    """How many attention maps there are to ask for."""
    known = _checkpoint(request, registry).description
    if known.attention_paths or not any("Attention" in kind for kind in known.modules.values()):
        return len(known.attention_paths)
    with contextlib.suppress(Refusal):
        checkpoint = find(replace(request, attention_maps=(0,)), registry)
        return layer_paths.count_attention_maps(checkpoint, checkpoint.usual_sizes or ())
    return 0


def subfolders(request: Request, registry: Registry) -> Offers:
    top = locations.top_folder(request.source)
    return [(path, "holds a checkpoint") for path in layouts.readable_below(top)] if top else []


def keys(request: Request, registry: Registry) -> Offers:
    """The state dicts of a file in which several fit, or only a part does."""
    try:
        _ = _checkpoint(replace(request, key=""), registry).reading
    except Refusal as refusal:
        return [(advice.arguments["key"], "fits") for advice in refusal.advice if "key" in advice.arguments]
    return []


def channels(request: Request, registry: Registry) -> list[tuple[int, str]]:
    own = _checkpoint(request, registry).description.own_channels
    return [(number, words) for number, words in _CHANNELS.items() if own and number != own]


def options(request: Request, registry: Registry) -> Offers:
    values = _checkpoint(replace(request, options=FrozenDict()), registry).option_values
    return [(name, f"{value} if left out") for name, value in values.items()]


def lora_ranks(request: Request, registry: Registry) -> list[tuple[int, str]]:
    source = _checkpoint(request, registry).source
    return [] if source and source.extras.adapter else [(rank, "the adapters' rank") for rank in (4, 8, 16)]


def lora_settings(request: Request, registry: Registry) -> Offers:
    return list(_LORA_SETTINGS.items())


def lora_targets(request: Request, registry: Registry) -> Offers:
    """The layers' own names, each of which stands for all that are called so."""
    modules = _checkpoint(request, registry).description.modules
    names = Counter((last_word(path), kind) for path, kind in modules.items() if kind in _ADAPTABLE)
    return [(name, f"{number} × {kind}") for (name, kind), number in names.items()]


def _checkpoint(request: Request, registry: Registry) -> Checkpoint:
    """A provider's layers do not depend on its file, so they are known before `sha256=` is written."""
    return recorded(request, registry, "") if request.provider else find(request, registry)


def _shape(checkpoint: Checkpoint, sizes: Sequence[int]) -> str:
    """The usual length of a text is a prime that layers do not have as a size of their own, so it is shown as `T`."""
    text = checkpoint.description.kind == "text" and checkpoint.usual_sizes == (USUAL_LENGTH,)
    return format_shape(("B", *("T" if text and size == USUAL_LENGTH else size for size in sizes)))

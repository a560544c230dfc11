"""A checkpoint's submodules at one input size: what each gives and costs, and which can be picked together."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....pretrained.backends.backend import TAPS
from ....pretrained.checkpoint import Checkpoint
from ....pretrained.request import Refusal
from ....pretrained.selection import BATCH, is_channels_last, tappable
from .watching import Grid, Watch

Sizes = tuple[int | str, ...]
"""A shape without its batch. The only free axis is a text's `T`."""

UNWRITABLE = "has a control character in its name, which a config cannot hold"

_STAGES = 4
_LONG_TEXT = 1031
"""Longer than the windows that some architectures pad a text to."""


@dataclass(frozen=True)
class Layer:
    path: str
    parent: str
    kind: str
    parameters: int
    calls: tuple[int, ...]
    """Its places among all the calls of a pass, in the order in which they finish."""
    idle: bool
    """Whether neither it nor any of its parts runs."""
    shape: tuple[int | str, ...] | None
    macs: int
    share: float | None
    """Of the whole pass's MACs, those spent when it first finishes."""
    grid: Grid | None
    channels_last: bool
    obstacle: str
    """Why `layer=` would refuse it."""


def is_writable(name: str) -> bool:
    """Whether a cell can hold it: strings have no escapes, and nothing in one may hide or turn the line around."""
    return not any(c == "\ufffd" or unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") for c in name)


def lengths(checkpoint: Checkpoint, sizes: Sizes) -> list[tuple[int, ...]]:
    """The inputs to trace. A free length takes two, since at one any size could be the length by chance."""
    if sizes != ("T",):
        return [tuple(map(int, sizes))]
    known, (usual,) = checkpoint.description, checkpoint.usual_sizes or ()
    other = min(known.max_length or _LONG_TEXT, _LONG_TEXT)
    return [(usual,), (other if other > usual and not known.recurrent else max(usual - 2, 1),)]


def merged(shapes: Sequence[Sequence[int] | None], inputs: Sequence[Sequence[int]]) -> Sizes:
    """One shape for those at the inputs from `lengths`, with `?` for a size that is neither constant nor `T`."""
    first, last = shapes[0] or (), shapes[-1] or ()
    if len(first) != len(last):
        return ("?",) * len(first)
    return tuple(a if a == b else "T" if (a, b) == (inputs[0][0], inputs[-1][0]) else "?" for a, b in zip(first, last))


class Tree:
    """`layers` holds parents before their parts, and siblings in the order in which they start."""

    def __init__(self, checkpoint: Checkpoint, sizes: Sizes) -> None:
        known, inputs = checkpoint.description, lengths(checkpoint, sizes)
        self.checkpoint, self.sizes, route = checkpoint, inputs[0], known.routes[TAPS][0]
        self.watch = watch = Watch(self.sizes, known.kind in ("image", "tensor") and len(sizes) == 3)
        counted = (known.recurrent and checkpoint.usual_sizes) or self.sizes
        with contextlib.suppress(Exception):  # the trace below says what is wrong
            checkpoint.watch(route, (BATCH, *counted), watch.over)
        self.cut, until = "", tuple[str, ...]()
        """Why the pass could not be followed to its end."""
        try:
            checkpoint.trace(route, (BATCH, *self.sizes))
        except Refusal as refusal:
            if refusal.code == "E_CONSTRAINT" or not watch.finished:
                raise
            self.cut, until = refusal.message, (list(watch.finished)[-1],)

        traces = [checkpoint.trace(route, (BATCH, *each), until).calls for each in inputs]
        shapes = [{call.path: call.shape for call in reversed(calls)} for calls in traces]
        allowed = set.intersection(*({call.path for call in tappable(checkpoint, each, until)} for each in inputs))
        calls: dict[str, list[int]] = {}
        for place, call in enumerate(traces[0]):
            calls.setdefault(call.path, []).append(place)
        self.macs = watch.macs // BATCH if watch.complete and not self.cut else None

        self.layers: dict[str, Layer] = {}
        for path, parent, active in _in_order(list(known.modules), list(watch.started)):
            shape = merged([each.get(path) for each in shapes], inputs)
            batched = shape[:1] == (BATCH,) and (path in allowed or all(size != BATCH for size in shape[1:]))
            grid, last = self.layout(shape[1:]) if batched else (None, False)
            spent = watch.finished.get(path)
            self.layers[path] = Layer(
                path, parent, known.modules[path], watch.parameters.get(path, 0), tuple(calls.get(path, ())),
                not active and not self.cut, ("B", *shape[1:]) if batched else _per_example(shape),
                0 if spent is None else spent - watch.started.get(path, spent),
                spent / watch.macs if self.macs and spent is not None else None, grid, last,
                self._obstacle(path in calls, active, shape, path in allowed) if is_writable(path) else UNWRITABLE,
            )  # fmt: skip

    def _obstacle(self, runs: bool, active: bool, shape: Sizes, allowed: bool) -> str:
        if not runs:
            return "is not reached" if self.cut else "only holds other layers" if active else "never runs"
        if "?" in shape:
            return "has a size that depends on the text's length; give the length a number"
        if allowed:
            return ""
        if not shape:
            return "returns no tensor"
        if (
            shape[0] != BATCH
            or not 2 <= len(shape) <= 5
            or any(size != "T" and int(size) % BATCH == 0 for size in shape[1:])
        ):
            return "does not give 2 to 5 axes with the batch as the first and nowhere else"
        return "would use random weights, since the checkpoint lacks some that it needs"

    def layout(self, sizes: Sizes) -> tuple[Grid | None, bool]:
        """A result's place in the image, and whether its channels come last."""
        if not all(isinstance(size, int) for size in sizes):
            return None, False
        first, last = self.watch.grid(sizes, False), self.watch.grid(sizes, True) if len(sizes) == 3 else None
        if last and (not first or is_channels_last(self.checkpoint, self.sizes, (BATCH, *map(int, sizes)))):
            return last, True
        return first, False

    def clashes(self, chosen: Sequence[str]) -> dict[str, str]:
        """The layers that cannot join these, each with the one that would then run twice before the pass stops."""
        picked = [self.layers[path] for path in chosen]
        stop = max((layer.calls[0] for layer in picked), default=-1)
        again, twice = min(
            ((layer.calls[1], layer.path) for layer in picked if layer.calls[1:]), default=(math.inf, "")
        )
        found = {}
        for path, layer in self.layers.items():
            if not layer.obstacle and (layer.calls[0] > again or (layer.calls[1:] and layer.calls[1] < stop)):
                found[path] = twice if layer.calls[0] > again else path
        return found

    def stages(self) -> tuple[str, ...]:
        """Of the numbered siblings that compute the most, the last at each stride, or else four spread evenly."""
        families: dict[tuple[str, str], list[Layer]] = {}
        for layer in self.layers.values():
            if not layer.obstacle and len(layer.calls) == 1:
                name = layer.path[len(layer.parent) :]
                families.setdefault((layer.parent, re.sub(r"\d.*", "", name)), []).append(layer)
        several = [family for family in families.values() if len(family) > 1]
        family = max(several, key=lambda family: sum(layer.macs for layer in family), default=[])
        by_stride = {layer.grid.stride: layer for layer in family if layer.grid}
        if len(by_stride) > 1:
            stages = list(by_stride.values())
            return tuple(layer.path for layer in (*stages, *_one_pixel_stage(family, stages[-1])))[-_STAGES:]
        places = dict.fromkeys(math.ceil(len(family) * (n + 1) / _STAGES) - 1 for n in range(_STAGES if family else 0))
        return tuple(family[place].path for place in places)


def _one_pixel_stage(family: list[Layer], previous: Layer) -> list[Layer]:
    """The stage that halves a 2 × 2 map, as a ResNet's last does at 32 × 32. Like a pooled map, it has no grid."""
    if not previous.grid or max(previous.grid.rows, previous.grid.columns) > 2:
        return []
    return [layer for layer in family if layer.macs and layer.shape and layer.shape[2:] == (1, 1)][-1:]


def _per_example(shape: Sizes) -> Sizes | None:
    """A shape from a trace, with the batch named wherever it was folded into a size."""
    multiples = {size: size // BATCH for size in shape if isinstance(size, int) and size and size % BATCH == 0}
    return tuple({1: "B"}.get(multiples[s], f"{multiples[s]}*B") if s in multiples else s for s in shape) or None


def _in_order(paths: Sequence[str], started: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Each path with its parent, and whether it or a part of it runs."""
    parents, children = {}, {path: list[str]() for path in ("", *paths)}
    for path in paths:
        parent = path.rpartition(".")[0]
        while parent not in children:
            parent = parent.rpartition(".")[0]
        parents[path] = parent
        children[parent].append(path)
    first: dict[str, int] = {}
    for place, path in enumerate(started):
        while path and path not in first:
            first[path], path = place, parents.get(path, "")
    pending = [""]
    while pending:
        if path := pending.pop():
            yield path, parents[path], path in first
        pending += reversed(sorted(children[path], key=lambda child: first.get(child, math.inf)))  # noqa: C413

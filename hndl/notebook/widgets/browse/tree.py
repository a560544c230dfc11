"""A checkpoint's submodules at one input size: what each returns and costs, and which can be picked together."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....pretrained.backends.backend import TAPS
from ....pretrained.batch_axis import BATCH
from ....pretrained.checkpoint import Checkpoint
from ....pretrained.layer_paths import tappable
from ....pretrained.request import Refusal
from ....pretrained.selection import is_channels_last
from ....pretrained.tracing import DECODER_LENGTH, OTHER_DECODER_LENGTH
from ....tracing.strides import Grid
from ....tracing.tree import TreeEntry, module_tree
from .watching import Watch

Sizes = tuple[int | str, ...]
"""A shape without its batch. The only free axes are a text's `T` and a decoder's `U`."""

UNWRITABLE = "has a control character in its name, which a config cannot hold"

_FREE_LENGTH = ("T",)
_LONG_TEXT = 1031
"""Longer than the windows that some architectures pad a text to."""
_STAGES = 4
"""The most stages that are offered. Most backbones have four."""
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
"""The Unicode categories of control and format characters, surrogates, and line and paragraph separators."""


@dataclass(frozen=True)
class Submodule:
    """One submodule, as a row of the browser."""

    path: str
    parent: str
    kind: str
    """The name of its class."""
    parameters: int
    calls: tuple[int, ...]
    """The positions of its calls among all those of a pass, in the order in which they finish."""
    idle: bool
    """Whether neither it nor any of its parts runs."""
    shape: tuple[int | str, ...] | None
    """The shape of its first output, with `B` for the batch."""
    macs: int
    share: float | None
    """The share of the whole pass's MACs that has been spent when it first finishes."""
    grid: Grid | None
    channels_last: bool
    obstacle: str
    """Why `layer=` would refuse it, or `""`."""


class MapLayout(NamedTuple):
    """Where a tensor's entries lie in the input image, and whether its channels come last."""

    grid: Grid | None = None
    channels_last: bool = False


def is_writable(name: str) -> bool:
    """Whether a config can hold the name. Its strings have no escapes, and no character may hide or reorder a line."""
    if "\N{REPLACEMENT CHARACTER}" in name:
        return False
    return not any(unicodedata.category(character) in _INVISIBLE for character in name)


def lengths(checkpoint: Checkpoint, sizes: Sizes) -> list[tuple[int, ...]]:
    """The inputs to trace. A free length takes two, since in one trace any size could equal the length by chance."""
    if sizes != _FREE_LENGTH:
        return [tuple(map(int, sizes))]
    description = checkpoint.description
    (usual,) = checkpoint.usual_sizes or ()
    other = min(description.max_length or _LONG_TEXT, _LONG_TEXT)
    if other <= usual or description.recurrent:  # a recurrent model would take minutes over a long text
        other = max(usual - 2, 1)
    return [(usual,), (other,)]


def merged(
    shapes: Sequence[Sequence[int] | None], inputs: Sequence[Sequence[int]], shorter: Sequence[int] | None
) -> Sizes:
    """One shape for those that a tensor has at the inputs from `lengths`. `?` is none of a constant, `T` and `U`.

    `shorter` is its shape at the first input when the decoder, if there is one, gets fewer tokens.
    """
    first = shapes[0] or ()
    last = shapes[-1] or ()
    shorter = shorter or ()
    if not len(first) == len(last) == len(shorter):
        return ("?",) * len(first)
    short_text = inputs[0][0]
    long_text = inputs[-1][0]
    names = {(short_text, long_text, short_text): "T", (DECODER_LENGTH, DECODER_LENGTH, OTHER_DECODER_LENGTH): "U"}
    return tuple(sizes[0] if len(set(sizes)) == 1 else names.get(sizes, "?") for sizes in zip(first, last, shorter))


class Tree:
    """The submodules of a checkpoint for an input of these sizes."""

    def __init__(self, checkpoint: Checkpoint, sizes: Sizes) -> None:
        description = checkpoint.description
        inputs = lengths(checkpoint, sizes)
        self.checkpoint = checkpoint
        self.sizes = inputs[0]
        """The input's sizes, with a number for a free length."""
        self._route = description.routes[TAPS][0]
        self.watch = self._watch_one_pass()

        self.cut = self._reason_for_failing()
        """Why the pass could not be followed to its end, or `""`."""
        costs = self.watch.costs
        self.macs: int | None = None
        """The MACs of one example."""
        if costs.counter.complete and not self.cut:
            self.macs = costs.counter.macs // BATCH

        # A pass that fails is traced as far as the last submodule that finishes.
        until = tuple(costs.macs_at_finish)[-1:] if self.cut else ()
        traces = [checkpoint.trace(self._route, (BATCH, *each), until) for each in inputs]
        shorter = traces[0]
        if checkpoint.request.decodes:
            shorter = checkpoint.trace(self._route, (BATCH, *inputs[0]), until, OTHER_DECODER_LENGTH)
        *first_shapes, shorter_shapes = [
            {call.path: call.shape for call in reversed(trace.calls)} for trace in (*traces, shorter)
        ]
        positions: dict[str, list[int]] = {}
        for position, call in enumerate(traces[0].calls):
            positions.setdefault(call.path, []).append(position)
        allowed = set(positions)
        for each in inputs:
            allowed &= {call.path for call in tappable(checkpoint, each, until)}

        self.layers: dict[str, Submodule] = {}
        """By path. Each comes before its parts, and siblings in the order in which they start."""
        for entry in module_tree(list(description.modules), costs.macs_at_start):
            shape = merged([shapes.get(entry.path) for shapes in first_shapes], inputs, shorter_shapes.get(entry.path))
            calls = tuple(positions.get(entry.path, ()))
            self.layers[entry.path] = self._layer(entry, shape, calls, allowed=entry.path in allowed)

    def _watch_one_pass(self) -> Watch:
        description = self.checkpoint.description
        is_image = description.kind in ("image", "tensor") and len(self.sizes) == 3
        watch = Watch(self.sizes[1:] if is_image else None)
        sizes = self.sizes
        if description.recurrent:  # it would take minutes over a long text
            sizes = self.checkpoint.usual_sizes or sizes
        with contextlib.suppress(Exception):  # tracing says what is wrong, in better words
            self.checkpoint.watch(self._route, (BATCH, *sizes), watch.over)
        return watch

    def _reason_for_failing(self) -> str:
        """Why a pass fails part of the way through, or `""`. Raises if the size is wrong or no submodule finishes."""
        try:
            self.checkpoint.trace(self._route, (BATCH, *self.sizes))
        except Refusal as refusal:
            if refusal.code == "E_CONSTRAINT" or not self.watch.costs.macs_at_finish:
                raise
            return refusal.message
        return ""

    def _layer(self, entry: TreeEntry, shape: Sizes, calls: tuple[int, ...], *, allowed: bool) -> Submodule:
        """`shape` has the trace's batch size. `allowed` is whether `layer=` accepts the submodule."""
        path = entry.path
        if shape[:1] == (BATCH,) and (allowed or BATCH not in shape[1:]):
            layout = self.layout(shape[1:])
            named_shape: Sizes = ("B", *shape[1:])
        else:
            layout = MapLayout()
            named_shape = tuple(map(_in_terms_of_batch, shape))

        costs = self.watch.costs
        share = None
        if self.macs and path in costs.macs_at_finish:
            share = costs.macs_at_finish[path] / costs.counter.macs

        return Submodule(
            path=path,
            parent=entry.parent,
            kind=self.checkpoint.description.modules[path],
            parameters=costs.parameters.get(path, 0),
            calls=calls,
            idle=not entry.active and not self.cut,
            shape=named_shape or None,
            macs=costs.macs(path),
            share=share,
            grid=layout.grid,
            channels_last=layout.channels_last,
            obstacle=self._obstacle(entry, shape, runs=bool(calls), allowed=allowed),
        )

    def _obstacle(self, entry: TreeEntry, shape: Sizes, *, runs: bool, allowed: bool) -> str:
        if not is_writable(entry.path):
            return UNWRITABLE
        if not runs and self.cut:
            return "is not reached"
        if not runs:
            return "only holds other layers" if entry.active else "never runs"
        if "?" in shape:
            return "has a size that depends on the text's length; give the length a number"
        if allowed:
            return ""
        if not shape:
            return "returns no tensor"
        batch_elsewhere = any(isinstance(size, int) and size % BATCH == 0 for size in shape[1:])
        if shape[0] != BATCH or batch_elsewhere or not 2 <= len(shape) <= 5:
            return "does not give 2 to 5 axes with the batch as the first and nowhere else"
        return "would use random weights, since the checkpoint lacks some that it needs"

    def layout(self, sizes: Sizes) -> MapLayout:
        """The layout of a feature map or a sequence of patches with these sizes, which leave out the batch."""
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) != len(sizes) or len(sizes) not in (2, 3):
            return MapLayout()
        strides = self.watch.strides
        if len(sizes) == 2:
            return MapLayout(strides.grid_of_tokens(numbers[0]))

        if_channels_first = strides.grid_of_map(numbers[1:])
        if_channels_last = strides.grid_of_map(numbers[:2])
        if not if_channels_last:
            return MapLayout(if_channels_first)
        if if_channels_first and not is_channels_last(self.checkpoint, self.sizes, (BATCH, *numbers)):
            return MapLayout(if_channels_first)
        return MapLayout(if_channels_last, channels_last=True)

    def clashes(self, chosen: Sequence[str]) -> dict[str, str]:
        """The layers that cannot be added to the chosen ones, each with the layer that would then run twice.

        A pass stops after the last chosen layer. None of them may have run twice by then, as that would be ambiguous.
        """
        picked = [self.layers[path] for path in chosen]
        stop = max((layer.calls[0] for layer in picked), default=-1)
        first_to_repeat = min(picked, key=_second_call, default=None)
        clashes = {}
        for path, layer in self.layers.items():
            if layer.obstacle:
                continue
            if first_to_repeat and layer.calls[0] > _second_call(first_to_repeat):
                clashes[path] = first_to_repeat.path
            elif _second_call(layer) < stop:
                clashes[path] = path
        return clashes

    def stages(self) -> tuple[str, ...]:
        """The paths of the backbone's stages: its last block at each stride, or else four blocks spread evenly."""
        blocks = self._backbone_blocks()
        if not blocks:
            return ()
        last_at_stride = {block.grid.stride: block for block in blocks if block.grid}
        if len(last_at_stride) > 1:
            stages = list(last_at_stride.values())
            stages += _one_pixel_stage(blocks, previous=stages[-1])
            return tuple(stage.path for stage in stages[-_STAGES:])
        ends = {math.ceil(len(blocks) * stage / _STAGES) for stage in range(1, _STAGES + 1)}
        return tuple(blocks[end - 1].path for end in sorted(ends))

    def _backbone_blocks(self) -> list[Submodule]:
        """The numbered siblings, such as `layer1` to `layer4`, that have the most MACs together."""
        families: dict[tuple[str, str], list[Submodule]] = {}
        for layer in self.layers.values():
            if not layer.obstacle and len(layer.calls) == 1:
                own_name = layer.path.removeprefix(layer.parent)
                before_number = re.sub(r"\d.*", "", own_name)
                families.setdefault((layer.parent, before_number), []).append(layer)
        candidates = [family for family in families.values() if len(family) > 1]
        return max(candidates, key=lambda family: sum(layer.macs for layer in family), default=[])


def _second_call(layer: Submodule) -> float:
    return layer.calls[1] if len(layer.calls) > 1 else math.inf


def _one_pixel_stage(blocks: list[Submodule], previous: Submodule) -> list[Submodule]:
    """The stage that halves a 2 × 2 map, if any, as a ResNet's last does at 32 × 32. It has no grid to be found by."""
    if not previous.grid or max(previous.grid.size) > 2:
        return []
    one_pixel = [block for block in blocks if block.macs and block.shape and block.shape[2:] == (1, 1)]
    return one_pixel[-1:]


def _in_terms_of_batch(size: int | str) -> int | str:
    """A size from a trace, as `B` or `4*B` if the batch was folded into it."""
    if isinstance(size, str) or size == 0 or size % BATCH:
        return size
    return "B" if size == BATCH else f"{size // BATCH}*B"

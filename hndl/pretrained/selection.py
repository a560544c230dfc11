"""Find the tensors that a call asks for in a checkpoint's traces, or say what there is instead."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..shapes import format_shape
from ..text import listing
from ..values import literal
from .backends.adapters import is_adapter
from .backends.backend import TAPS, Absent
from .batch_axis import BATCH, is_batched
from .checkpoint import Checkpoint
from .layer_paths import check_calls, check_layers, check_map_indices, count_attention_maps
from .output_routes import route_to_outputs, with_outputs
from .request import Refusal, refuse
from .tracing import DECODER_LENGTH, OTHER_DECODER_LENGTH, Result

_TRIAL_SIZES = (37, 224, 64, 96, 512, 128, 32, 256, 48, 16, 12, 8, 6, 4, 3, 2, 384, 768, 1024, 4096, 16000, 48000)


@dataclass(frozen=True)
class Selection:
    route: str
    sizes: tuple[int, ...]
    """The input's, without the batch."""
    names: tuple[str, ...]
    """What the trace calls the results."""
    results: tuple[Result, ...]
    repeated: dict[str, int]
    """The taps that a whole pass runs more than once, and how often."""
    real_ids: bool
    """Whether it runs only on ids that have values."""


def select(checkpoint: Checkpoint, sizes: Sequence[int]) -> Selection:
    """What the call returns for an input of these sizes, which leave out the batch."""
    request = checkpoint.request
    sizes = tuple(sizes)
    check_layers(checkpoint)
    taps = checkpoint.taps
    names = taps or request.fields
    repeated = {}
    if taps or request.attention_maps:
        route = checkpoint.description.routes[TAPS][0]
        trace = checkpoint.trace(route, (BATCH, *sizes), taps)
        if taps:
            repeated = check_calls(checkpoint, trace)
        else:
            check_map_indices(checkpoint, count_attention_maps(checkpoint, sizes))
    else:
        route, trace = route_to_outputs(checkpoint, sizes)
    for name in names:
        if not is_batched(checkpoint, route, sizes, name, taps):
            what = f"the layer {name}" if request.taps else "the result"
            shape = format_shape(trace.results[name].shape)
            message = f"{what} of {checkpoint.name} is {shape} for a batch of {BATCH}"
            remedy = "a node's output has 2 to 5 axes, with the batch as the first and nowhere else; choose another"
            raise refuse(message, remedy, request.chooser)
    selection = Selection(route, sizes, names, tuple(trace.results[name] for name in names), repeated, trace.real_ids)
    check_weights(checkpoint, selection, checkpoint.absent(route))
    if request.lora and not any(is_adapter(name) for result in selection.results for name in result.trains):
        message = f"no layer of {checkpoint.name} that lora adapts is called on the way to this result"
        raise refuse(message, 'name others, as in lora={"r": 8, "targets": ("proj",)}', "lora")
    if sizes not in checkpoint.fitted:
        checkpoint.fitted.append(sizes)
    return selection


def decoder_axes(checkpoint: Checkpoint, selection: Selection) -> list[list[int]]:
    """For each result, the axes with one entry for each of the decoder's tokens."""
    if not checkpoint.request.decodes:
        return [[] for _ in selection.results]
    shorter = checkpoint.trace(selection.route, (BATCH, *selection.sizes), checkpoint.taps, OTHER_DECODER_LENGTH)
    found = []
    for name, result in zip(selection.names, selection.results):
        sizes = list(zip(result.shape, shorter.results[name].shape))
        if any(pair[0] != pair[1] and pair != (DECODER_LENGTH, OTHER_DECODER_LENGTH) for pair in sizes):
            message = f"a size of this result of {checkpoint.name} depends on the decoder's length, but is not that"
            raise refuse(message, "choose another", checkpoint.request.chooser)
        found.append([axis for axis, pair in enumerate(sizes) if pair[0] != pair[1]])
    return found


def samples(checkpoint: Checkpoint, axes: Sequence[int | str]) -> Iterator[Selection]:
    """Selections at different sizes that fit these axes, where a string is a free one. There is at least one."""
    failure = None
    found = False
    for sizes in _sizes_to_try(checkpoint, axes):
        try:
            selection = select(checkpoint, sizes)
        except Refusal as error:
            if error.code != "E_CONSTRAINT":
                raise
            failure = failure or error
        else:
            found = True
            yield selection
    if not found:
        raise failure or refuse(f"no size of {format_shape(('B', *axes))} fits {checkpoint.name}", "fix the sizes")


def _sizes_to_try(checkpoint: Checkpoint, axes: Sequence[int | str]) -> Iterator[tuple[int, ...]]:
    """Those that have been traced already come first."""
    longest = checkpoint.description.max_length
    guesses = [tuple(size if isinstance(axis, str) else axis for axis in axes) for size in _TRIAL_SIZES]
    for sizes in dict.fromkeys([*checkpoint.fitted, checkpoint.usual_sizes or (), *guesses]):
        fits = len(sizes) == len(axes) and all(isinstance(axis, str) or axis == size for axis, size in zip(axes, sizes))
        if fits and not (longest and sizes[0] > longest):
            yield sizes


def token_axes(checkpoint: Checkpoint) -> tuple[tuple[int, ...], ...]:
    """For each output of a text checkpoint, the axes with one entry a token. One length could be a coincidence."""
    runs = list(itertools.islice(samples(checkpoint, ["T"]), 2))

    def follows_length(output: int, axis: int) -> bool:
        return all(run.results[output].shape[axis] == run.sizes[0] for run in runs)

    return tuple(
        tuple(axis for axis in range(1, len(result.shape)) if follows_length(output, axis))
        for output, result in enumerate(runs[0].results)
    )


def check_weights(checkpoint: Checkpoint, selection: Selection, absent: Absent) -> None:
    needed = {name for result in selection.results for name in result.needs}
    if lacking := [f"{name} ({remark})" if remark else name for name, remark in absent.items() if name in needed]:
        request = checkpoint.request
        asked = f"{request.chooser}={literal(getattr(request, request.chooser))}"
        if request.taps:
            asked = f"the layer {listing(request.taps)}"
        message = f"{asked} would use random weights, because {checkpoint.name} lacks {listing(lacking, most=4)}"
        raise with_outputs(checkpoint, selection.sizes, message, absent)


def is_channels_last(checkpoint: Checkpoint, sizes: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether an output is `[B, h, w, C]`, told by which pair of axes keeps the image's proportions."""
    if len(sizes) != 3 or len(shape) != 4:
        return False
    height, width = sizes[1:]

    def proportional(rows: int, columns: int) -> bool:
        if height == width:
            return rows == columns
        return abs(rows * width - columns * height) <= 2 * max(height, width)

    return proportional(*shape[1:3]) and (checkpoint.description.channels_last or not proportional(*shape[2:]))

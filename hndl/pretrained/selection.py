"""Find the tensors that a call asks for in a checkpoint's traces, or say what there is instead."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..operator import Advice
from ..shapes import format_shape
from ..spelling import closest
from ..text import listing
from ..values import brief, literal
from .backends.backend import OTHER, TAPS, Absent
from .checkpoint import Checkpoint
from .request import Refusal, refuse
from .tracing import Call, Result, Trace

# Primes that few layers have as a size, so that the batch can be recognised in an output.
BATCH, _OTHER_BATCH = 13, 17
_TRIAL_SIZES = (37, 224, 64, 96, 512, 128, 32, 256, 48, 16, 12, 8, 6, 4, 3, 2, 384, 768, 1024, 4096, 16000, 48000)
_RANKS = range(2, 6)
_MOST_LISTED = 24


@dataclass(frozen=True)
class Selection:
    route: str
    sizes: tuple[int, ...]
    """The input's, without the batch."""
    results: tuple[Result, ...]
    repeated: dict[str, int]
    """The taps that a whole pass runs more than once, and how often."""
    real_ids: bool
    """Whether it runs only on ids that have values."""


def select(checkpoint: Checkpoint, sizes: Sequence[int]) -> Selection:
    """What the call returns for an input of these sizes, which leave out the batch."""
    request, sizes = checkpoint.request, tuple(sizes)
    check_layers(checkpoint)
    names, repeated = request.taps or (request.field,), {}
    if request.taps:
        route = checkpoint.description.routes[TAPS][0]
        trace = checkpoint.trace(route, (BATCH, *sizes), request.taps)
        repeated = _check_calls(checkpoint, trace)
    else:
        route, trace = _route_to_output(checkpoint, sizes)
    for name in names:
        if not _is_batched(checkpoint, route, sizes, name, request.taps):
            what = f"the layer {name}" if request.taps else "the result"
            shape = format_shape(trace.results[name].shape)
            message = f"{what} of {checkpoint.name} is {shape} for a batch of {BATCH}"
            remedy = "a node's output has 2 to 5 axes, with the batch as the first and nowhere else; choose another"
            raise refuse(message, remedy, _chooser(checkpoint))
    selection = Selection(route, sizes, tuple(trace.results[name] for name in names), repeated, trace.real_ids)
    check_weights(checkpoint, selection, checkpoint.absent(route))
    if sizes not in checkpoint.fitted:
        checkpoint.fitted.append(sizes)
    return selection


def samples(checkpoint: Checkpoint, axes: Sequence[int | str]) -> Iterator[Selection]:
    """Selections at different sizes that fit these axes, where a string is a free one. There is at least one."""
    usual, longest = checkpoint.usual_sizes, checkpoint.description.max_length
    guesses = (tuple(size if isinstance(axis, str) else axis for axis in axes) for size in _TRIAL_SIZES)
    failure, found = None, False
    for sizes in dict.fromkeys([*checkpoint.fitted, *[usual or ()], *guesses]):
        alike = len(sizes) == len(axes) and all(isinstance(a, str) or a == b for a, b in zip(axes, sizes))
        if alike and sizes[0] <= (longest or sizes[0]):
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


def token_axes(checkpoint: Checkpoint) -> tuple[tuple[int, ...], ...]:
    """For each output of a text checkpoint, the axes with one entry a token. One length could be a coincidence."""
    runs = list(itertools.islice(samples(checkpoint, ["T"]), 2))
    return tuple(
        tuple(axis for axis in range(1, len(first.shape)) if all(r.results[n].shape[axis] == r.sizes[0] for r in runs))
        for n, first in enumerate(runs[0].results)
    )


def outputs(checkpoint: Checkpoint, sizes: Sequence[int], absent: Absent | None = None) -> dict[str, tuple[int, ...]]:
    """The values of `output=` that have all their weights, each with its shape after the batch.

    `absent` adds what a build found to be missing.
    """
    routes, found = checkpoint.description.routes, dict[str, tuple[int, ...]]()
    for route in dict.fromkeys(route for name, ways in routes.items() if name != TAPS for route in ways):
        with contextlib.suppress(Refusal):
            lacking = checkpoint.absent(route).keys() | (absent or {}).keys()
            for name, result in checkpoint.trace(route, (BATCH, *sizes)).results.items():
                offered = route in routes.get(name, routes[OTHER]) and lacking.isdisjoint(result.needs)
                if offered and _is_batched(checkpoint, route, tuple(sizes), name, ()):
                    found.setdefault(name, tuple(result.shape[1:]))
    return found


def tappable(checkpoint: Checkpoint, sizes: Sequence[int], until: tuple[str, ...] = ()) -> list[Call]:
    """The calls of a pass, in the order in which they finish, of the submodules that `layer=` would accept.

    The pass may fail once the submodules in `until` have finished.
    """
    route, sizes = checkpoint.description.routes[TAPS][0], tuple(sizes)
    calls = checkpoint.trace(route, (BATCH, *sizes), until).calls
    shapes = {call.path: call.shape or () for call in reversed(calls)}
    fit = {path: shape for path, shape in shapes.items() if len(shape) in _RANKS and shape[0] == BATCH}
    if any(size % BATCH == 0 for shape in fit.values() for size in shape[1:]):
        again = checkpoint.trace(route, (_OTHER_BATCH, *sizes), until).calls
        others = {call.path: call.shape for call in reversed(again)}
        fit = {path: shape for path, shape in fit.items() if others.get(path) == [_OTHER_BATCH, *shape[1:]]}
    if fit and (absent := checkpoint.absent(route).keys()):
        results = checkpoint.trace(route, (BATCH, *sizes), tuple(fit)).results
        fit = {path: shape for path, shape in fit.items() if absent.isdisjoint(results[path].needs)}
    return [call for call in calls if call.path in fit]


def check_weights(checkpoint: Checkpoint, selection: Selection, absent: Absent) -> None:
    needed = {name for result in selection.results for name in result.needs}
    if lacking := [f"{name} ({remark})" if remark else name for name, remark in absent.items() if name in needed]:
        request = checkpoint.request
        asked = f"the layer {listing(request.taps)}" if request.taps else f"output={literal(request.output)}"
        message = f"{asked} would use random weights, because {checkpoint.name} lacks {listing(lacking, most=4)}"
        raise _with_outputs(checkpoint, selection.sizes, message, absent)


def check_layers(checkpoint: Checkpoint) -> None:
    request, paths = checkpoint.request, list(checkpoint.description.modules)
    for path in request.taps:
        if path in paths:
            continue
        parts = path.split(".")
        tails = (".".join(parts[start:]) for start in range(1, len(parts)))
        meant = next((tail for tail in tails if tail in paths), None) or closest(path, paths)
        heads = (".".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))
        parent = next((head for head in heads if any(other.startswith(f"{head}.") for other in paths)), "")
        if len(paths) > _MOST_LISTED:
            listed = [other for other in paths if other.rpartition(".")[0] == parent]
            remedy = (
                f"the submodules {f'of {parent}' if parent else 'at the top'}: {listing(listed, most=_MOST_LISTED)}"
            )
        else:
            remedy = f"its submodules: {listing(paths, most=_MOST_LISTED)}" if paths else "it has no submodules"
        better = meant if request.layer else tuple(meant if other == path else other for other in request.layers)
        advice = [Advice(f"write {literal(meant)}", arguments={_chooser(checkpoint): better})] if meant else []
        raise refuse(f"{checkpoint.name} has no submodule {brief(path)}", remedy, _chooser(checkpoint), *advice)


def is_channels_last(checkpoint: Checkpoint, sizes: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether an output is `[B, h, w, C]`, told by which pair of axes keeps the image's proportions."""
    if len(sizes) != 3 or len(shape) != 4:
        return False
    height, width = sizes[1:]

    def proportional(rows: int, columns: int) -> bool:
        return rows == columns if height == width else abs(rows * width - columns * height) <= 2 * max(height, width)

    return proportional(*shape[1:3]) and (checkpoint.description.channels_last or not proportional(*shape[2:]))


def _chooser(checkpoint: Checkpoint) -> str:
    return next((name for name in ("layer", "layers", "readout") if getattr(checkpoint.request, name)), "output")


def _route_to_output(checkpoint: Checkpoint, sizes: tuple[int, ...]) -> tuple[str, Trace]:
    request, routes = checkpoint.request, checkpoint.description.routes
    for route in routes.get(request.field, routes[OTHER]):
        try:
            trace = checkpoint.trace(route, (BATCH, *sizes))
        except Refusal as error:
            if error.argument != "output":
                raise
            if request.field in routes:
                raise _with_outputs(checkpoint, sizes, error.message) from error
        else:
            if request.field in trace.results:
                return route, trace
    message = f"{checkpoint.name} has no output {brief(request.output)}"
    if request.field == "logits":
        message += ", since its configuration declares no head that gives it"
    elif request.field in ("hidden_states", "attentions"):
        message += ", since that is not one tensor; layers= returns those of the submodules that you name"
    raise _with_outputs(checkpoint, sizes, message)


def _with_outputs(checkpoint: Checkpoint, sizes: Sequence[int], message: str, absent: Absent | None = None) -> Refusal:
    names, request = list(outputs(checkpoint, sizes, absent)), checkpoint.request
    if not names:
        return refuse(message, "check that the configuration and the weights belong together", "source")
    if request.field in checkpoint.description.routes:  # a real output, which this checkpoint cannot give
        likely = names[:2]
    else:
        match = closest(request.output, names)
        likely = [match] if match else []
    advice = [Advice(f"write output={literal(name)}", arguments={"output": name}) for name in likely]
    remedy = f"the outputs that it has: {listing([literal(name) for name in names], most=_MOST_LISTED)}"
    return refuse(message, remedy, _chooser(checkpoint), *(() if request.taps else advice))


def _check_calls(checkpoint: Checkpoint, trace: Trace) -> dict[str, int]:
    taps, order, argument = checkpoint.request.taps, [call.path for call in trace.calls], _chooser(checkpoint)
    for path in taps:
        if path not in order:
            inside = [other for other in order if other.rpartition(".")[0] == path]
            remedy = f"choose one of its parts: {listing(inside)}" if inside else "choose the submodule around it"
            raise refuse(f"the submodule {path} of {checkpoint.name} never runs", remedy, argument)
        if trace.calls[order.index(path)].shape is None:
            raise refuse(f"the submodule {path} of {checkpoint.name} returns no tensor", "choose another", argument)
    before_stop = Counter(order[: max(map(order.index, taps)) + 1])
    for path in taps:
        if before_stop[path] > 1:
            message = f"the submodule {path} runs {before_stop[path]} times before the pass stops, so it is ambiguous"
            raise refuse(message, "choose the submodule before it, or the one around it", argument)
    return {path: order.count(path) for path in taps if order.count(path) > 1}


def _is_batched(checkpoint: Checkpoint, route: str, sizes: tuple[int, ...], name: str, taps: tuple[str, ...]) -> bool:
    shape = checkpoint.trace(route, (BATCH, *sizes), taps).results[name].shape
    if len(shape) not in _RANKS or shape[0] != BATCH:
        return False
    if all(size % BATCH for size in shape[1:]):
        return True
    other = checkpoint.trace(route, (_OTHER_BATCH, *sizes), taps).results[name].shape
    return list(other) == [_OTHER_BATCH, *shape[1:]]

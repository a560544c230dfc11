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
from .tracing import Result, Trace, TracedCall

# Primes that few layers have as a size, so that the batch can be recognised in an output.
BATCH = 13
_OTHER_BATCH = 17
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
    request = checkpoint.request
    sizes = tuple(sizes)
    check_layers(checkpoint)
    names = request.taps or (request.field,)
    repeated = {}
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


def outputs(checkpoint: Checkpoint, sizes: Sequence[int], absent: Absent | None = None) -> dict[str, tuple[int, ...]]:
    """The values of `output=` that have all their weights, each with its shape after the batch.

    `absent` adds what a build found to be missing.
    """
    routes = checkpoint.description.routes
    found: dict[str, tuple[int, ...]] = {}
    for route in dict.fromkeys(route for name, ways in routes.items() if name != TAPS for route in ways):
        with contextlib.suppress(Refusal):
            lacking = checkpoint.absent(route).keys() | (absent or {}).keys()
            for name, result in checkpoint.trace(route, (BATCH, *sizes)).results.items():
                offered = route in routes.get(name, routes[OTHER]) and lacking.isdisjoint(result.needs)
                if offered and _is_batched(checkpoint, route, tuple(sizes), name, ()):
                    found.setdefault(name, tuple(result.shape[1:]))
    return found


def tappable(checkpoint: Checkpoint, sizes: Sequence[int], until: tuple[str, ...] = ()) -> list[TracedCall]:
    """The calls of a pass, in the order in which they finish, of the submodules that `layer=` would accept.

    The pass may fail once the submodules in `until` have finished.
    """
    route = checkpoint.description.routes[TAPS][0]
    calls = checkpoint.trace(route, (BATCH, *sizes), until).calls
    shapes = {call.path: call.shape or () for call in reversed(calls)}
    fit = {path: shape for path, shape in shapes.items() if len(shape) in _RANKS and shape[0] == BATCH}
    # The batch may be folded into another axis, which only a second batch size can tell.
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
    """Refuse a path that names no submodule."""
    request = checkpoint.request
    paths = list(checkpoint.description.modules)
    for path in request.taps:
        if path in paths:
            continue
        argument = _chooser(checkpoint)
        advice = []
        if meant := _path_meant(path, paths):
            corrected = tuple(meant if other == path else other for other in request.taps)
            advice = [Advice(f"write {literal(meant)}", arguments={argument: meant if request.layer else corrected})]
        raise refuse(f"{checkpoint.name} has no submodule {brief(path)}", _paths_near(path, paths), argument, *advice)


def _path_meant(path: str, paths: list[str]) -> str | None:
    """The path without a prefix such as `model.`, or else with its spelling corrected."""
    parts = path.split(".")
    tails = (".".join(parts[start:]) for start in range(1, len(parts)))
    return next((tail for tail in tails if tail in paths), None) or closest(path, paths)


def _paths_near(path: str, paths: list[str]) -> str:
    """A remedy that lists all the submodules or, of many, those where the path goes wrong."""
    if not paths:
        return "it has no submodules"
    if len(paths) <= _MOST_LISTED:
        return f"its submodules: {listing(paths, most=_MOST_LISTED)}"
    parent = path.rpartition(".")[0]
    while parent and not any(other.startswith(f"{parent}.") for other in paths):
        parent = parent.rpartition(".")[0]
    children = listing([other for other in paths if other.rpartition(".")[0] == parent], most=_MOST_LISTED)
    return f"the submodules of {parent}: {children}" if parent else f"the submodules at the top: {children}"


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


def _chooser(checkpoint: Checkpoint) -> str:
    """The argument that says what the call returns."""
    return next((name for name in ("layer", "layers", "readout") if getattr(checkpoint.request, name)), "output")


def _route_to_output(checkpoint: Checkpoint, sizes: tuple[int, ...]) -> tuple[str, Trace]:
    request = checkpoint.request
    routes = checkpoint.description.routes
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
    """An error that lists the outputs that would work."""
    request = checkpoint.request
    names = list(outputs(checkpoint, sizes, absent))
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
    """Refuse a layer with no result, or with two before the pass stops. Returns `Selection.repeated`."""
    taps = checkpoint.request.taps
    order = [call.path for call in trace.calls]
    argument = _chooser(checkpoint)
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

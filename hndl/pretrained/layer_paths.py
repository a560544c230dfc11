"""The submodules that `layer=`, `layers=` and `attention_maps=` can name, and what is wrong with those that they do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..operator import Advice
from ..spelling import closest
from ..text import count, listing
from ..values import brief, literal
from .backends.backend import TAPS
from .batch_axis import BATCH, OTHER_BATCH, RANKS
from .checkpoint import Checkpoint
from .request import ATTENTION, refuse
from .tracing import Trace, TracedCall

_MOST_LISTED = 24


def tappable(checkpoint: Checkpoint, sizes: Sequence[int], until: tuple[str, ...] = ()) -> list[TracedCall]:
    """The calls of a pass, in the order in which they finish, of the submodules that `layer=` would accept.

    The pass may fail once the submodules in `until` have finished.
    """
    route = checkpoint.description.routes[TAPS][0]
    calls = checkpoint.trace(route, (BATCH, *sizes), until).calls
    shapes = {call.path: call.shape or () for call in reversed(calls)}
    fit = {path: shape for path, shape in shapes.items() if len(shape) in RANKS and shape[0] == BATCH}
    # The batch may be folded into another axis, which only a second batch size can tell.
    if any(size % BATCH == 0 for shape in fit.values() for size in shape[1:]):
        again = checkpoint.trace(route, (OTHER_BATCH, *sizes), until).calls
        others = {call.path: call.shape for call in reversed(again)}
        fit = {path: shape for path, shape in fit.items() if others.get(path) == [OTHER_BATCH, *shape[1:]]}
    if fit and (absent := checkpoint.absent(route).keys()):
        results = checkpoint.trace(route, (BATCH, *sizes), tuple(fit)).results
        fit = {path: shape for path, shape in fit.items() if absent.isdisjoint(results[path].needs)}
    return [call for call in calls if call.path in fit]


def check_layers(checkpoint: Checkpoint) -> None:
    """Refuse a path that names no submodule."""
    request = checkpoint.request
    paths = list(checkpoint.description.modules)
    if request.attention_maps and checkpoint.description.attention_paths:
        check_map_indices(checkpoint, len(checkpoint.description.attention_paths))
    for path in request.taps:
        if path in paths:
            continue
        argument = checkpoint.request.chooser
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


def check_calls(checkpoint: Checkpoint, trace: Trace) -> dict[str, int]:
    """Refuse a layer with no result, or with two before the pass stops. Returns `Selection.repeated`."""
    taps = checkpoint.taps
    order = [call.path for call in trace.calls]
    argument = checkpoint.request.chooser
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


def count_attention_maps(checkpoint: Checkpoint, sizes: Sequence[int]) -> int:
    """How many blocks have a map. The checkpoint's call must ask for some."""
    if paths := checkpoint.description.attention_paths:
        return len(paths)
    results = checkpoint.trace(checkpoint.description.routes[TAPS][0], (BATCH, *sizes)).results
    return sum(name.startswith(f"{ATTENTION} -") for name in results)


def check_map_indices(checkpoint: Checkpoint, blocks: int) -> None:
    if not blocks:
        raise refuse(f"{checkpoint.name} gives no attention maps", "use layers= for a block's result", "attention_maps")
    for index in checkpoint.request.attention_maps:
        if not -blocks <= index < blocks:
            message = f"{checkpoint.name} has {count(blocks, 'block')} with attention, so there is no block {index}"
            raise refuse(message, f"count from 0 to {blocks - 1}, or back from -1", "attention_maps")

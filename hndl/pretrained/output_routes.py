"""The outputs that `output=` and `outputs=` can name, and which way to run a checkpoint gives them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ..operator import Advice
from ..spelling import closest
from ..text import listing
from ..values import brief, literal
from .backends.backend import OTHER, TAPS, Absent
from .batch_axis import BATCH, is_batched
from .checkpoint import Checkpoint
from .request import ATTENTION, SENTENCE, Refusal, refuse
from .tracing import DECODER_LENGTH, Trace

_MOST_LISTED = 24


def outputs(
    checkpoint: Checkpoint, sizes: Sequence[int], absent: Absent | None = None, decoder_length: int = DECODER_LENGTH
) -> dict[str, tuple[int, ...]]:
    """The values of `output=` that have all their weights, each with its shape after the batch.

    `absent` adds what a build found to be missing.
    """
    routes = checkpoint.description.routes
    found: dict[str, tuple[int, ...]] = {}
    first_routes = [ways[0] for name, ways in routes.items() if ways and name != TAPS]
    for route in dict.fromkeys([*first_routes, *routes[OTHER]]):
        with contextlib.suppress(Refusal):
            lacking = checkpoint.absent(route).keys() | (absent or {}).keys()
            for name, result in checkpoint.trace(route, (BATCH, *sizes), (), decoder_length).results.items():
                offered = route in _routes_to(checkpoint, name) and lacking.isdisjoint(result.needs)
                if offered and is_batched(checkpoint, route, tuple(sizes), name, ()):
                    found.setdefault(name, tuple(result.shape[1:]))
    return found


def _routes_to(checkpoint: Checkpoint, field: str) -> Sequence[str]:
    routes = checkpoint.description.routes
    if SENTENCE in routes and field not in (SENTENCE, "logits", "embeds"):  # that pass gives the base model's too
        return [*routes.get(field, routes[OTHER]), *([SENTENCE] if checkpoint.request.wants_sentence else [])]
    return routes.get(field, routes[OTHER])


def route_to_outputs(checkpoint: Checkpoint, sizes: tuple[int, ...]) -> tuple[str, Trace]:
    """The first way to run the checkpoint that gives all that the call asks for."""
    fields = checkpoint.request.fields
    firsts = [_route_to_output(checkpoint, sizes, field) for field in fields]
    for route in dict.fromkeys([firsts[0], *_routes_to(checkpoint, fields[0])]):
        if all(route in _routes_to(checkpoint, field) for field in fields):
            trace = checkpoint.trace(route, (BATCH, *sizes))
            if trace.results.keys() >= set(fields):
                return route, trace
    apart = next(field for field, route in zip(fields, firsts) if route != firsts[0])
    message = f"{checkpoint.name} does not give {literal(fields[0])} and {literal(apart)} from one pass"
    raise refuse(message, "ask for them in two calls, or take submodules' results with layers=", "outputs")


def _route_to_output(checkpoint: Checkpoint, sizes: tuple[int, ...], field: str) -> str:
    routes = checkpoint.description.routes
    for route in _routes_to(checkpoint, field):
        try:
            trace = checkpoint.trace(route, (BATCH, *sizes))
        except Refusal as error:
            if error.argument != "output":
                raise
            if field in routes:
                refusal = with_outputs(checkpoint, sizes, error.message, field=field)
                remedy = f"{error.diagnostics[0].help}; without that, {refusal.diagnostics[0].help}"
                raise refuse(error.message, remedy, refusal.argument, *refusal.advice) from error
        else:
            if field in trace.results:
                return route
    message = f"{checkpoint.name} has no output {brief(field)}"
    if field == "logits":
        message += ", since its configuration declares no head that gives it"
    elif field == "hidden_states":
        message += ", since that is not one tensor; layers= returns those of the submodules that you name"
    elif field == "attentions":
        message += ", since that is not one tensor; attention_maps= returns those of the blocks that you name"
    raise with_outputs(checkpoint, sizes, message, field=field)


def with_outputs(
    checkpoint: Checkpoint, sizes: Sequence[int], message: str, absent: Absent | None = None, field: str = ""
) -> Refusal:
    """An error that lists the outputs that would work. `field` is the one that does not, if the call has several."""
    request = checkpoint.request
    field = field or request.fields[0]
    names = [name for name in outputs(checkpoint, sizes, absent) if not name.startswith(ATTENTION)]
    if not names:
        return refuse(message, "check that the configuration and the weights belong together", "source")
    match = closest(field, names)
    advice = []
    if request.chooser == "output":
        # A real output that this checkpoint cannot give is no misspelling.
        likely = names[:2] if field in checkpoint.description.routes else [match] * bool(match)
        advice = [Advice(f"write output={literal(name)}", arguments={"output": name}) for name in likely]
    elif request.outputs and match and match != field:
        corrected = tuple(match if name == field else name for name in request.fields)
        advice = [Advice(f"write {literal(match)}", arguments={"outputs": corrected})]
    remedy = f"the outputs that it has: {listing([literal(name) for name in names], most=_MOST_LISTED)}"
    return refuse(message, remedy, request.chooser, *advice)

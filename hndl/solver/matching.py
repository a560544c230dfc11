"""Apply an operator's shape pattern and relation to one node."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..operator.declaration import Operator
from ..shapes import Dim, axis_noun, simplest
from ..shapes.pattern import Axis, PortPattern
from .facts import DTYPE, RANK, Fact, Failure
from .node_view import View

_MAX_ROUNDS = 64


class Place(NamedTuple):
    port: str
    axis: int
    factor: int


class Layout(NamedTuple):
    """A pattern laid over particular ports: the axes that each symbol ties together, and the arguments tied to it."""

    literals: tuple[Place, ...]
    symbols: dict[str, tuple[Place, ...]]
    arguments: dict[str, tuple[str, ...]]


def apply(view: View) -> None:
    """Add every fact that the node's declaration gives, or raise `Failure` or `Mismatch`."""
    operator, store = view.operator, view.store
    patterns = port_patterns(operator, view.inputs, view.outputs)
    for _ in range(_MAX_ROUNDS):
        _match(view, patterns)
        progress = len(store.log) + len(store.narrowed)
        if operator.relation:
            operator.relation(view)
        if progress == len(store.log) + len(store.narrowed):
            break
    # The dtypes come last: a wrong shape says more about a mistake than a wrong dtype does.
    first = view.node.ports[view.inputs[0]].facts.get(DTYPE)
    for port, pattern in patterns.items():
        if pattern.dtype != "any":
            view.put(port, DTYPE, store.dtype if pattern.dtype == "compute" else pattern.dtype)
        elif first and port in view.outputs and view.dtype(port) is None:
            view.put(port, DTYPE, first.value, (first,))


@functools.lru_cache(maxsize=1024)
def port_patterns(operator: Operator, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, PortPattern]:
    found = {}
    for ports, declared in ((inputs, operator.pattern.inputs), (outputs, operator.pattern.outputs)):
        by_name = {pattern.name: pattern for pattern in declared}
        found.update({port: by_name.get(port, declared[0]) for port in ports})
    return found


def layout_of(view: View) -> Layout:
    patterns = port_patterns(view.operator, view.inputs, view.outputs)
    stretchy = (
        view.rank(port) and (view.rank(port) or 0) - p.fixed_axes for port, p in patterns.items() if p.tail is not None
    )
    return _layout(view.operator, view.inputs, view.outputs, next((n for n in stretchy if n is not None), None))


@functools.lru_cache(maxsize=1024)
def _layout(operator: Operator, inputs: tuple[str, ...], outputs: tuple[str, ...], middle: int | None) -> Layout:
    literals: list[Place] = []
    symbols: dict[str, list[Place]] = {}
    for port, pattern in port_patterns(operator, inputs, outputs).items():
        axes = list(pattern.head or [Axis("B")])
        if pattern.tail is not None and middle is not None:
            axes += [*(Axis(f"...{index}") for index in range(middle)), *pattern.tail]
        for index, axis in enumerate(axes):
            if index or operator.batch == "shared":
                (symbols.setdefault(axis.symbol, []) if axis.symbol else literals).append(
                    Place(port, index, axis.factor)
                )
    tied = {symbol: tuple(name for name, arg in operator.args.items() if arg.dim == symbol) for symbol in symbols}
    return Layout(tuple(literals), {symbol: tuple(places) for symbol, places in symbols.items()}, tied)


def _match(view: View, patterns: dict[str, PortPattern]) -> None:
    ports, leader, middle = view.node.ports, None, None
    for port, pattern in patterns.items():
        rank = ports[port].facts.get(RANK)
        if pattern.tail is None:
            if pattern.head:
                view.put(port, RANK, pattern.fixed_axes)
        elif rank and leader is None:
            leader, middle = rank, rank.value - pattern.fixed_axes
            if middle < 0:
                message = (
                    f"{view.alias} needs at least {pattern.fixed_axes} axes, {pattern.layout}, but gets {ports[port]}"
                )
                raise Failure("E_CONSTRAINT", message, (rank,))
    if leader and middle is not None:
        for port, pattern in patterns.items():
            if pattern.tail is not None:
                view.put(port, RANK, pattern.fixed_axes + middle, (leader,))

    layout = _layout(view.operator, view.inputs, view.outputs, middle)
    for port, axis, size in layout.literals:
        view.put(port, axis, size)
    for symbol, places in layout.symbols.items():
        arguments = layout.arguments[symbol]
        if len(places) + len(arguments) == 1 and places[0].factor == 1:
            continue
        if bound := bind(view, places, arguments):
            value, cause = bound
            for name in arguments:
                if view.node.facts.get(name) is not cause:
                    view.infer(name, value, (cause,))
            for port, axis, factor in places:
                if ports[port].facts.get(axis) is not cause:
                    size = value if factor == 1 else factor * value
                    view.put(port, axis, size, (cause,), "" if factor == 1 else f"{factor} × {value}")


def bind(view: View, places: tuple[Place, ...], arguments: tuple[str, ...]) -> tuple[Any, Fact] | None:
    """A symbol's value and the fact that gives it. Inputs come first, so a conflict is read in the data's direction."""
    ports, inputs = view.node.ports, view.node.call.inputs
    known = [(place, fact) for place in places if (fact := ports[place.port].facts.get(place.axis))]
    if arguments and not (known and known[0][0].port in inputs):
        for name in arguments:
            if argument := view.node.argument(name):
                return argument.value, argument
    if not known:
        return None
    place, fact = known[0]
    if isinstance(fact.value, Dim) and len(known) > 1:
        best = simplest(
            other.value for at, other in known if at.factor == place.factor and (at.port in inputs or at is place)
        )
        place, fact = next(pair for pair in known if pair[1].value is best)
    if place.factor == 1:
        return fact.value, fact
    noun = axis_noun(view.rank(place.port), place.axis)
    message = f"{view.alias} needs the {noun} of {ports[place.port]} to be a multiple of {place.factor}"
    view.require(fact.value, "%", place.factor, message, because=[(place.port, place.axis)])
    return fact.value // place.factor, fact

"""Apply an operator's shape pattern and relation to one node."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..operator.declaration import Operator
from ..shapes import Dim, axis_noun, simplest
from ..shapes.pattern import Axis, PortPattern
from .facts import DTYPE, RANK, Fact, Failure, Value
from .node_view import View

_MAX_ROUNDS = 64


class Place(NamedTuple):
    """An axis that is `factor` times a symbol. Among a layout's literals, its size is just `factor`."""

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
    operator = view.operator
    store = view.store
    patterns = port_patterns(operator, view.inputs, view.outputs)
    for _ in range(_MAX_ROUNDS):
        _match(view, patterns)
        progress = len(store.log) + len(store.narrowed)
        if operator.relation:
            operator.relation(view)
        if progress == len(store.log) + len(store.narrowed):
            break
    # The dtypes come last: a wrong shape says more about a mistake than a wrong dtype does.
    first = view.node.first_input.facts.get(DTYPE)
    for port, pattern in patterns.items():
        if pattern.dtype == "compute":
            view.put(port, DTYPE, store.dtype)
        elif pattern.dtype != "any":
            view.put(port, DTYPE, pattern.dtype)
        elif first and port in view.outputs and view.dtype(port) is None:
            view.put(port, DTYPE, first.value, (first,))


@functools.lru_cache(maxsize=1024)
def port_patterns(operator: Operator, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, PortPattern]:
    """The pattern of each of a call's ports. The numbered ports of a variadic one all have its pattern."""
    found = {}
    for ports, declared in ((inputs, operator.pattern.inputs), (outputs, operator.pattern.outputs)):
        by_name = {pattern.name: pattern for pattern in declared}
        found.update({port: by_name.get(port, declared[0]) for port in ports})
    return found


def layout_of(view: View) -> Layout:
    middle = None
    for port, pattern in port_patterns(view.operator, view.inputs, view.outputs).items():
        rank = view.rank(port)
        if pattern.tail is not None and rank is not None:
            middle = rank - pattern.fixed_axes
            break
    return _layout(view.operator, view.inputs, view.outputs, middle)


@functools.lru_cache(maxsize=1024)
def _layout(operator: Operator, inputs: tuple[str, ...], outputs: tuple[str, ...], middle: int | None) -> Layout:
    """`middle` is the number of axes that `...` stands for, if that is known."""
    literals: list[Place] = []
    symbols: dict[str, list[Place]] = {}
    for port, pattern in port_patterns(operator, inputs, outputs).items():
        axes = list(pattern.head or [Axis("B")])
        if pattern.tail is not None and middle is not None:
            axes += [*(Axis(f"...{index}") for index in range(middle)), *pattern.tail]
        for index, axis in enumerate(axes):
            if index == 0 and operator.batch != "shared":
                continue
            place = Place(port, index, axis.factor)
            if axis.symbol:
                symbols.setdefault(axis.symbol, []).append(place)
            else:
                literals.append(place)
    tied = {symbol: tuple(name for name, arg in operator.args.items() if arg.dim == symbol) for symbol in symbols}
    return Layout(tuple(literals), {symbol: tuple(places) for symbol, places in symbols.items()}, tied)


def _match_ranks(view: View, patterns: dict[str, PortPattern]) -> int | None:
    """Give each port its rank. Returns the number of axes that `...` stands for, if that is known."""
    ports = view.node.ports
    leader = None  # the rank of the first port with `...` that has one
    middle = 0
    for port, pattern in patterns.items():
        rank = ports[port].facts.get(RANK)
        if pattern.tail is None:
            if pattern.head:
                view.put(port, RANK, pattern.fixed_axes)
        elif rank and leader is None:
            leader = rank
            middle = rank.value - pattern.fixed_axes
            if middle < 0:
                wanted = f"at least {pattern.fixed_axes} axes, {pattern.layout}"
                raise Failure("E_CONSTRAINT", f"{view.alias} needs {wanted}, but gets {ports[port]}", (rank,))
    if leader is None:
        return None
    for port, pattern in patterns.items():
        if pattern.tail is not None:
            view.put(port, RANK, pattern.fixed_axes + middle, (leader,))
    return middle


def _match(view: View, patterns: dict[str, PortPattern]) -> None:
    """Copy the value of each symbol to every axis and argument that it stands for."""
    ports = view.node.ports
    layout = _layout(view.operator, view.inputs, view.outputs, _match_ranks(view, patterns))
    for port, axis, size in layout.literals:
        view.put(port, axis, size)
    for symbol, places in layout.symbols.items():
        arguments = layout.arguments[symbol]
        if len(places) + len(arguments) == 1 and places[0].factor == 1:
            continue  # it is used once, so it ties nothing together
        bound = bind(view, places, arguments)
        if bound is None:
            continue
        value, cause = bound
        for name in arguments:
            if view.node.facts.get(name) is not cause:
                view.infer(name, value, (cause,))
        for port, axis, factor in places:
            if ports[port].facts.get(axis) is cause:
                continue
            if factor == 1:
                view.put(port, axis, value, (cause,))
            else:
                view.put(port, axis, factor * value, (cause,), rule=f"{factor} × {value}")


def bind(view: View, places: tuple[Place, ...], arguments: tuple[str, ...]) -> tuple[Value, Fact] | None:
    """A symbol's value and the fact that gives it. Inputs come first, so a conflict is read in the data's direction."""
    ports = view.node.ports
    inputs = view.node.call.inputs
    known = [(place, fact) for place in places if (fact := ports[place.port].facts.get(place.axis))]
    is_known_at_input = bool(known) and known[0][0].port in inputs
    if not is_known_at_input:
        for name in arguments:
            if argument := view.node.argument(name):
                return argument.value, argument
    if not known:
        return None
    place, fact = known[0]
    if isinstance(fact.value, Dim) and len(known) > 1:
        # The inputs may write one free size in several ways.
        rivals = [other for at, other in known if at.factor == place.factor and (at.port in inputs or at is place)]
        best = simplest(other.value for other in rivals)
        place, fact = next(pair for pair in known if pair[1].value is best)
    if place.factor == 1:
        return fact.value, fact
    noun = axis_noun(view.rank(place.port), place.axis)
    message = f"{view.alias} needs the {noun} of {ports[place.port]} to be a multiple of {place.factor}"
    view.require(fact.value, "%", place.factor, message, because=[(place.port, place.axis)])
    return fact.value // place.factor, fact

"""Bind a plan's free axes to numbers, and say what is wrong when they do not fit."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import HNDLError
from ...plan.to_graph import sizes_of
from ...shapes import Dim, evaluate, names_in
from ...shapes.conditions import Conditions
from ...solver.results import Network
from ...text import did_you_mean, listing
from ...values import brief


def free_axes(network: Network) -> tuple[str, ...]:
    """The names in the inputs' shapes."""
    return names_in(*(size for port in network.inputs for size in sizes_of(port.shape) or ()))


def batch_axes(network: Network) -> tuple[str, ...]:
    return names_in(*(sizes_of(port.shape)[0] for port in network.inputs if port.shape))


def given_size(network: Network, name: Any, size: Any, example: str) -> int:
    """Check a size that the caller gives a free axis. `example` shows how to write one."""
    if name not in (names := free_axes(network)):
        remedy = did_you_mean(str(name), names, "free axes")
        raise HNDLError("E_ARGUMENT", f"the network has no free axis {name}", help=remedy)
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1:
        raise HNDLError("E_ARGUMENT", f"{name} must be a positive integer, not {brief(size)}", help=f"write {example}")
    return int(size)


def bind(shape: Sequence[Any], actual: Sequence[Any], sizes: dict[str, Any]) -> None:
    """Learn the axes of `shape` that are plain names from an actual shape."""
    for size, number in zip(sizes_of(shape), actual):
        if isinstance(size, Dim) and size.name:
            sizes.setdefault(size.name, number)


def concrete(shape: Sequence[Any] | None, sizes: Mapping[str, int]) -> tuple[int, ...] | None:
    """A shape in numbers, or `None` if `sizes` does not settle it."""
    if shape is None or None in shape:
        return None
    try:
        return tuple([size if type(size) is int else evaluate(size, sizes) for size in sizes_of(shape)])
    except KeyError:
        return None


def check_conditions(network: Network, sizes: Mapping[str, int], code: str = "E_RUNTIME") -> None:
    """Refuse sizes that break a condition, naming it, the lines that need it and the nearest sizes that work."""
    broken = [c for c in network.requirements if sizes.keys() >= set(c.names) and not c.holds(sizes)]
    if not broken:
        return
    names = list(dict.fromkeys(name for condition in broken for name in condition.names))
    askers = [node for node in network.nodes if any(node.id in condition.nodes for condition in broken)]
    places = dict.fromkeys(
        f"{node.op} (line {node.line})" if node.line else f"{node.op} ({node.id})" for node in askers
    )
    notes = [f"required by {listing(list(places), most=4)}"] if places else []
    given = free_axes(network)
    if measured := [name for name in names if name not in given]:
        inputs = ", ".join(f"{name}={sizes[name]}" for name in given if name in sizes)
        notes.append(f"{listing(measured)} was measured on the way, at {inputs}")
        remedy = "try another input size"
    else:
        nearby = Conditions(network.requirements).alternatives(sizes, names)
        choices = [", ".join(f"{name}={size}" for name, size in choice.items()) for choice in nearby]
        remedy = f"the nearest sizes that work: {' or '.join(choices)}" if choices else "pad or crop the input to fit"
    values = listing([f"{name} = {sizes[name]}" for name in names])
    message = f"{values} {'does' if len(names) == 1 else 'do'} not fit: the network needs {listing(broken)}"
    raise HNDLError(code, message, askers[0].span if askers else None, notes=tuple(notes), help=remedy)

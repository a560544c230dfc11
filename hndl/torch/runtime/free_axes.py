"""Give a plan's free axes, such as B or H, actual sizes, and explain sizes that do not fit."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence

from ...errors import HNDLError
from ...plan.network import Network
from ...plan.to_graph import sizes_of
from ...shapes import Dim, evaluate, names_in, parse_size
from ...shapes.conditions import Condition, Conditions
from ...solver import Node
from ...text import did_you_mean, listing
from ...values import brief

PlannedShape = Sequence[int | str | None]
"""A shape as a plan or an analysis has it: numbers, expressions such as "H//2", and `None` for an unknown size."""

# The size at which a free axis is measured, by the rank of the input: images, volumes, and anything else.
_TYPICAL_SIZE_BY_RANK = {4: 224, 5: 32}
_TYPICAL_LENGTH = 128


def free_axes(network: Network) -> tuple[str, ...]:
    """The names in the inputs' shapes."""
    sizes: list[Dim | int | None] = []
    for port in network.inputs:
        sizes += sizes_of(port.shape) or ()
    return names_in(*sizes)


def batch_axes(network: Network) -> tuple[str, ...]:
    """The names on the first axis of the inputs."""
    first_sizes = [sizes_of(port.shape)[0] for port in network.inputs if port.shape]
    return names_in(*first_sizes)


def typical_sizes(network: Network) -> dict[str, int]:
    """One example, with each free axis at a size that is usual for its kind and meets the network's conditions."""
    conditions = Conditions(network.requirements)
    sizes = {name: conditions.nearest(name, 1) for name in batch_axes(network)}
    for port in network.inputs:
        if port.shape is None:
            continue
        typical = _TYPICAL_SIZE_BY_RANK.get(len(port.shape), _TYPICAL_LENGTH)
        for name in names_in(*sizes_of(port.shape)):
            sizes.setdefault(name, conditions.nearest(name, typical))
    return sizes


def given_size(network: Network, name: object, size: object, example: str) -> int:
    """Check a size that the caller gives a free axis. `example` shows how to write one."""
    names = free_axes(network)
    if name not in names:
        remedy = did_you_mean(str(name), names, "free axes")
        raise HNDLError("E_ARGUMENT", f"the network has no free axis {name}", help=remedy)
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1:
        raise HNDLError("E_ARGUMENT", f"{name} must be a positive integer, not {brief(size)}", help=f"write {example}")
    return int(size)


def bind(shape: PlannedShape, actual: Sequence[int], sizes: dict[str, int]) -> None:
    """Add to `sizes` the actual size of each axis that `shape` gives as a plain name. Known sizes are kept."""
    for size, number in zip(shape, actual):
        if isinstance(size, str) and size.isidentifier():
            sizes.setdefault(size, number)


def concrete(shape: PlannedShape | None, sizes: Mapping[str, int]) -> tuple[int, ...] | None:
    """A shape in numbers, or `None` if it has an unknown size or a name that `sizes` lacks."""
    if shape is None or None in shape:
        return None
    try:
        return tuple([size if type(size) is int else _evaluated(str(size), sizes) for size in shape])
    except KeyError:
        return None


def _evaluated(size: str, sizes: Mapping[str, int]) -> int:
    return sizes[size] if size in sizes else evaluate(parse_size(size), sizes)


def format_sizes(sizes: Mapping[str, int]) -> str:
    """Sizes for a message: `B=2, H=32`."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def broken_conditions(network: Network, sizes: Mapping[str, int]) -> list[Condition]:
    """The conditions that `sizes` break. One that involves an axis without a size is skipped."""
    broken = []
    for condition in network.requirements:
        if all(name in sizes for name in condition.names) and not condition.holds(sizes):
            broken.append(condition)
    return broken


def check_conditions(network: Network, sizes: Mapping[str, int], code: str = "E_RUNTIME") -> None:
    """Refuse sizes that break a condition. The error names it, the lines that need it, and sizes that would work."""
    broken = broken_conditions(network, sizes)
    if not broken:
        return
    names = list(dict.fromkeys(name for condition in broken for name in condition.names))
    values = listing([f"{name} = {sizes[name]}" for name in names])
    verb = "does" if len(names) == 1 else "do"
    message = f"{values} {verb} not fit: the network needs {listing(broken)}"

    notes = []
    span = None
    nodes = [node for node in network.nodes if any(node.id in condition.nodes for condition in broken)]
    if nodes:
        span = nodes[0].span
        places = list(dict.fromkeys(map(_place_of, nodes)))
        notes.append(f"required by {listing(places, most=4)}")

    # Some axes are not in the inputs' shapes. Only running a node shows their sizes.
    input_axes = free_axes(network)
    measured = [name for name in names if name not in input_axes]
    if measured:
        input_sizes = {name: sizes[name] for name in input_axes if name in sizes}
        notes.append(f"{listing(measured)} was measured on the way, at {format_sizes(input_sizes)}")
        remedy = "try another input size"
    else:
        remedy = _nearest_sizes_remedy(network, sizes, names)
    raise HNDLError(code, message, span, notes=tuple(notes), help=remedy)


def _place_of(node: Node) -> str:
    if node.line:
        return f"{node.op} (line {node.line})"
    return f"{node.op} ({node.id})"


def _nearest_sizes_remedy(network: Network, sizes: Mapping[str, int], names: list[str]) -> str:
    alternatives = Conditions(network.requirements).alternatives(sizes, names)
    if not alternatives:
        return "pad or crop the input to fit"
    return f"the nearest sizes that work: {' or '.join(map(format_sizes, alternatives))}"

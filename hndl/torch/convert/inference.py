"""Leave out the widths that the solver will infer, and read every other size from the nearest tensor that has it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from ...tracing.flow import Scope
from .rules.attention import ATTEND
from .steps import (
    INFIX,
    KEPT,
    Axis,
    Dimension,
    Formula,
    Network,
    Several,
    Step,
    Wire,
    common_scope,
    formula,
    map_leaves,
)

WIDTHS = ("out_channels", "out_features")

_ELEMENTWISE = (*(sign for sign in INFIX if sign != "@"), "maximum", "minimum", "where")


def infer(network: Network, *, omits_widths: bool, omits_in_features: bool) -> None:
    """The flags are turned off when the solver does not find what was left out."""
    for step in network.steps:
        for first, second in _equal_dimensions(step):
            first.join(second)
    _state_in_features(network, omits_in_features)
    if omits_widths:
        _omit_widths(network)
    _read_nearby(network)
    if omits_widths:
        _omit_parameter_shapes(network)


def _equal_dimensions(step: Step) -> Iterator[tuple[Dimension, Dimension]]:
    first = step.inputs[0]
    if step.op in (*_ELEMENTWISE, "concat", "stack"):
        free_axis = step.arguments["axis"] % first.rank if step.op == "concat" else None
        for other in step.inputs[1:]:
            for axis in range(1, first.rank):
                if axis != free_axis and first.shape[axis] == other.shape[axis] > 1:
                    yield first.dimensions[axis], other.dimensions[axis]
    elif step.op == "@":
        yield first.dimensions[-1], step.inputs[1].dimensions[-2]
    elif step.op == ATTEND:
        yield first.dimensions[-1], step.inputs[1].dimensions[-1]


def _omit_widths(network: Network) -> None:
    needed = set(_needed_early(network))
    shared = {other for step in network.steps for other in step.linked_steps()}
    for step in network.steps:
        name = next((name for name in WIDTHS if step.arguments.get(name)), None)
        if name is None or step in shared or step.linked_steps():
            continue
        width = _width_of(step)
        if width.leader is not width and width not in needed and step.arguments.get("groups") != "depthwise":
            step.arguments[name] = None
            width.is_open = True


def _needed_early(network: Network) -> Iterator[Dimension]:
    """The dimensions that a step splits, merges or hands to the user's code. Nothing is inferred back through those."""
    for step in network.steps:
        takes_any_width = step.weights or step.op in (*_ELEMENTWISE, "@", ATTEND)
        if takes_any_width and step.op != "attention":
            continue
        carried = {dimension for wire in step.outputs for dimension in wire.dimensions}
        for wire in step.operands:
            if step.op == "concat":
                yield wire.dimensions[step.arguments["axis"]]
            else:
                yield from (each for each in wire.dimensions if each not in carried or step.op == KEPT)


def _state_in_features(network: Network, omits: bool) -> None:
    """On four axes `linear` wants `in_features`, unless the last has a width that is written on some layer."""
    written = set()
    for step in network.steps:
        first = step.inputs[0]
        if step.op == "linear" and first.rank == 4 and not (omits and first.dimensions[3].leader in written):
            step.arguments["in_features"] = Axis(first, 3)
        if any(step.arguments.get(name) for name in WIDTHS):
            written.add(_width_of(step))


def _width_of(step: Step) -> Dimension:
    return step.output.dimensions[-1 if step.op == "linear" else 1]


def _read_nearby(network: Network) -> None:
    """Read each size from the first tensor that has it in the innermost call. That is mostly a block's own input."""
    known: dict[Scope, dict[Dimension, Axis]] = {}
    live = set(network.inputs)

    def register(wire: Wire, scope: Scope) -> None:
        here = known.setdefault(scope, {})
        for index, dimension in enumerate(wire.dimensions):
            if index and not dimension.is_open:
                here.setdefault(dimension.leader, Axis(wire, index))

    def nearest(leaf: Any, scope: Scope) -> Any:
        if not isinstance(leaf, Axis):
            return leaf
        number = leaf.wire.shape[leaf.index]
        dimension = leaf.wire.dimensions[leaf.index]
        for outer in scope.lineage():
            found = known.get(outer, {}).get(dimension.leader)
            if found and found.wire.shape[found.index] == number:
                return found
        return leaf if leaf.wire in live and not dimension.is_open else number

    for step in network.steps:
        for wire in step.inputs:
            outermost = common_scope(step.scope, wire.step.scope) if wire.step else None
            for scope in step.scope.lineage():
                register(wire, scope)
                if scope is outermost:
                    break
        step.arguments = _simplified(map_leaves(step.arguments, functools.partial(nearest, scope=step.scope)))
        for wire in step.outputs:
            live.add(wire)
            register(wire, step.scope)


def _simplified(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _simplified(item) for name, item in tree.items()}
    if isinstance(tree, Several):
        return Several(tuple(map(_simplified, tree.items)))
    if isinstance(tree, Formula):
        return formula(tree.sign, _simplified(tree.left), _simplified(tree.right))
    return tree


def _omit_parameter_shapes(network: Network) -> None:
    """A `parameter` that is added to a tensor of its own shape needs none."""
    readers = network.readers()
    for step in network.steps:
        if step.op != "parameter" or len(readers[step.output]) != 1 or step.linked_steps():
            continue
        [reader] = readers[step.output]
        partners = [wire for wire in reader.inputs if wire is not step.output] if reader else []
        follows = all(isinstance(size, Axis) for size in step.arguments["shape"].items)
        if reader and reader.op in ("+", "*") and follows and [wire.shape for wire in partners] == [step.output.shape]:
            step.arguments["shape"] = Several(())

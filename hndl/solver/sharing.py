"""Check that a module which runs twice is asked to be the same module both times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..errors import Diagnostic
from ..operator.declaration import Operator
from ..shapes import format_shape
from ..text import listing
from ..values import brief
from .nodes import Node, SolvedShape
from .problems import Problem
from .propagation import Propagator


def unshareable(solver: Propagator, nodes: Sequence[Node]) -> Iterator[Problem]:
    reported = set()
    for state, node in zip(solver.nodes, nodes):
        if not state.shared or not state.call.operator or node.span in reported:
            continue
        owner = nodes[state.shared.nodes[0].index]
        if owner is node or not owner.status == node.status == "resolved":
            continue
        if difference := _difference(state.call.operator, node, owner):
            reported.add(node.span)
            message = f"{node.op} cannot run the module of {owner.id} again: {difference}"
            remedy = "give both the same kind of input, or leave share out to make a module of its own"
            notes = state.call.notes
            yield Problem(Diagnostic("E_CONSTRAINT", message, node.span, notes=notes, help=remedy, node=node.id))


def _difference(operator: Operator, node: Node, owner: Node) -> str:
    """How all that the constructor gets differs. The sizes of the parameters are compared when they are made."""
    for name in operator.module_args:
        if node.args[name] != owner.args[name]:
            return f"that has {name}={brief(owner.args[name])}, and this needs {brief(node.args[name])}"
    sees_shapes = not {"input_shapes", "output_shapes"}.isdisjoint(operator.injected)
    if sees_shapes and list(node.inputs) != list(owner.inputs):
        return f"that reads {listing(list(owner.inputs))}, and this reads {listing(list(node.inputs))}"

    # A built-in takes only the number of axes from a shape, and the sizes of its parameters.
    outline = len if operator.builtin else _fixed_sizes
    shapes = [list(each.input_shapes.values()) for each in (owner, node)]
    outlines = [list(map(outline, each)) for each in shapes]
    if node.symbols != owner.symbols or (sees_shapes and outlines[0] != outlines[1]):
        first, second = (listing(list(map(format_shape, each))) for each in shapes)
        return f"that was made for {first}, and this gets {second}"
    return ""


def _fixed_sizes(shape: SolvedShape) -> object:
    return [size if isinstance(size, int) else None for size in shape]

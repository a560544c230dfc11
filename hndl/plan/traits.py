"""What tells one layer from another across an edit, since automatic ids shift with every insertion."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..graph import Group
from ..solver import Node
from .network import Network


class Traits(NamedTuple):
    """Each field of a layer is only ever compared for equality with the same field of another."""

    operator: Hashable
    arguments: Hashable
    """All of its arguments, with its options and name."""
    settings: Hashable
    """Likewise, without the inferred arguments."""
    input_shapes: Hashable
    proportions: Hashable
    """Its output's sizes as multiples of its input's."""
    statement: Hashable
    line: Hashable
    """The whole line of source, with its comment and any other statements."""
    place: Hashable
    """The passes of loops and the calls of blocks that it stands in."""
    producers: Hashable
    consumers: Hashable


def is_named(node: Node, index: int) -> bool:
    return node.id.rpartition("_")[2] != f"n{index}"


def is_numbered(group: Group) -> bool:
    """Whether the ids inside have a number that HNDL counted, as in `fc1` and `block_1_fc`. An edit can shift it."""
    return group.kind == "loop" or re.search(rf"{re.escape(group.label)}_\d+$", group.name) is not None


def named_scope(node: Node) -> str:
    """The innermost block around a node whose name the author chose in full, or "" if there is none."""
    scope = ""
    for group in node.groups:
        if is_numbered(group):
            break
        scope = group.name
    return scope


def traits_of(network: Network) -> Iterator[Traits]:
    """One node at a time: holding those of a large network at once sets off full garbage collections."""
    operators = {node.id: node.identity for node in network.nodes}
    consumers: dict[str | None, dict[str, None]] = defaultdict(dict)
    for node in network.nodes:
        for port, ref in node.inputs.items():
            if ref:
                consumers[ref.node][f"{node.identity}.{port}"] = None
    for output in network.outputs:
        if output.ref:
            consumers[output.ref.node][output.name] = None

    for index, node in enumerate(network.nodes):
        name = _without_numbers(node.id) if is_named(node, index) else ""
        chosen = {key: value for key, value in node.args.items() if key not in node.inferred}
        yield Traits(
            operator=node.identity,
            arguments=(name, node.options, node.args),
            settings=(name, node.options, frozenset(chosen.items())),
            input_shapes=node.input_shapes,
            proportions=_proportions(node),
            statement=_statement(node),
            line=node.span.text.strip() if node.span else "",
            place=tuple(map(_place, node.groups)),
            producers=tuple(operators.get(ref.node or "", ref) for ref in node.inputs.values() if ref),
            consumers=frozenset(consumers[node.id]),
        )


def _without_numbers(name: str) -> str:
    return re.sub(r"[\d_]", "", name)


def _place(group: Group) -> Hashable:
    if group.kind == "loop":
        return group.position
    return group.label, _without_numbers(group.name)


def _statement(node: Node) -> Hashable:
    """The text between the semicolons around a call, which has the variable that it is assigned to."""
    if node.span is None or not node.span.text:
        return object()  # equal to no other node's
    start = node.span.text.rfind(";", 0, node.span.column) + 1
    end = node.span.text.find(";", start)
    statement = node.span.text[start:] if end < 0 else node.span.text[start:end]
    return statement.partition("#")[0].strip()


def _proportions(node: Node) -> Hashable:
    given = next(iter(node.input_shapes.values()), ())
    made = next(iter(node.output_shapes.values()), ())
    known = (sizes for sizes in zip(given, made) if all(isinstance(size, int) for size in sizes))
    return tuple(after / before for before, after in known)

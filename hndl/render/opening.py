"""Put the layers inside a node in its place, as a closed block that the viewer can open."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..description import BlockInfo, Description, LoopInfo, NodeInfo, Part, with_nodes_changed
from ..graph import Ref
from .outline import COMFORTABLE_ROWS

_MOST_INNER_NODES = 3_000
"""In one output. Each adds about 100 bytes to the notebook."""


def opened(description: Description) -> Description:
    """The same network, with a block in place of each node that has an inside. Without any, it is returned as it is."""
    if not any(node.inside for node in description.nodes):
        return description
    opener = _Opener()
    body = with_nodes_changed(description.body, opener.part_for)
    outputs = tuple(port._replace(source=opener.ref(port.source)) for port in description.outputs)
    reasons = tuple(
        step if step.node is None else step._replace(node=opener.positions[step.node]) for step in description.reasons
    )
    return replace(description, body=body, outputs=outputs, reasons=reasons)


class _Opener:
    """Takes the nodes of a network in order."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        """For each node so far, where it or its first layer is among the new nodes."""
        self._count = 0
        self._room = _MOST_INNER_NODES
        self._moved: dict[Ref | None, Ref | None] = {}

    def ref(self, ref: Ref | None) -> Ref | None:
        return self._moved.get(ref, ref)

    def part_for(self, node: NodeInfo) -> Part:
        self.positions.append(self._count)
        node = replace(node, inputs={port: self.ref(ref) for port, ref in node.inputs.items()})
        inside = node.inside
        if inside is None or len(inside.nodes) > self._room:
            self._count += 1
            return node
        self._count += len(inside.nodes)
        self._room -= len(inside.nodes)
        results = tuple(_from_outside(port.source, node) for port in inside.outputs)
        self._moved.update({Ref(node.id, port.name): ref for port, ref in zip(node.outputs, results)})
        body = _renamed(inside.body, node, folded=len(inside.nodes) > COMFORTABLE_ROWS)
        return BlockInfo(
            label=node.op, name=node.id, body=body, line=node.line, folded=True, node=node, results=results
        )


def _renamed(parts: Iterable[Part], outer: NodeInfo, *, folded: bool = False) -> tuple[Part, ...]:
    """The parts with names that start with the outer node's, and with its line of the config."""

    def renamed(part: Part) -> Part:
        if isinstance(part, LoopInfo):
            passes = tuple(_renamed(one_pass, outer) for one_pass in part.passes)
            return replace(part, passes=passes, line=outer.line)
        if isinstance(part, BlockInfo):
            name = f"{outer.id}.{part.name}" if part.label else part.name
            body = _renamed(part.body, outer)
            return replace(part, name=name, body=body, line=outer.line, folded=folded or part.folded)
        inputs: Mapping[str, Ref | None] = {port: _from_outside(ref, outer) for port, ref in part.inputs.items()}
        return replace(part, id=f"{outer.id}.{part.id}", inputs=inputs, line=outer.line)

    return tuple(map(renamed, parts))


def _from_outside(ref: Ref | None, outer: NodeInfo) -> Ref | None:
    """What the whole network calls a tensor of a node's inside."""
    if ref is None:
        return None
    return Ref(f"{outer.id}.{ref.node}", ref.port) if ref.node else outer.inputs.get(ref.port)

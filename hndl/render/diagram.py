"""The diagram as boxes, frames and arrows, written as DOT or Mermaid."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..graph import Group, Ref
from ..shapes import shown_shape
from ..solver import Node
from ..text import display_width, shorten
from . import numbers as figures
from .outline import Item, Section
from .report import Report

FONT_SIZE = 12
CHARACTER_WIDTH = 0.602 * FONT_SIZE
_NAME_END = 18

# How hard Graphviz tries to keep an arrow upright. Each frame around it pulls sideways with 128.
_SPINE_WEIGHT = 3000
_BRANCH_WEIGHT = 300

FAMILIES = {
    "convolution": "blue", "vision": "blue", "core": "violet", "memory": "violet", "sequence": "orange",
    "normalization": "green", "activation": "yellow", "spatial": "teal", "pretrained": "pink", "custom": "pink",
}  # fmt: skip
STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
COLOURS: dict[str, str] = dict(re.findall(r"\.hndl-(\w+) \{ --c: (#\w+); \}", STYLE))


@dataclass
class Box:
    """`kind` is `port`, `node` or `closed`; `state` is empty, `frozen`, `failed`, `warned` or `open`."""

    key: str
    kind: str
    title: str
    detail: str = ""
    colour: str = "grey"
    state: str = ""
    nodes: int = 1
    """How many nodes it stands for."""

    @property
    def label(self) -> str:
        return f"{self.title} {self.detail}".strip()

    @property
    def width(self) -> float:
        return max(44.0, display_width(self.label) * CHARACTER_WIDTH + 20)


@dataclass
class Frame:
    key: str
    title: str
    members: list[Box | Frame] = field(default_factory=list)


@dataclass
class Arrow:
    source: str
    target: str
    label: str


def colour_of(report: Report, op: str) -> str:
    registry = report.network.registry
    return FAMILIES.get(registry[op].category, "grey") if op in registry else "grey"


def _local_name(name: str, around: Sequence[Group]) -> str:
    """A name without that of the block around it, which is the title of the block's frame."""
    blocks = [group.name for group in around if group.kind == "block"]
    return _short_name(name.removeprefix(f"{blocks[-1]}_") if blocks else name)


def _short_name(name: str) -> str:
    """Long names mostly differ at their ends, so it is the middle that is left out."""
    return name if len(name) <= 2 * _NAME_END + 1 else f"{name[:_NAME_END]}…{name[-_NAME_END:]}"


def _title(section: Section) -> str:
    if section.group is None:
        return section.title
    groups = section.nodes[0].groups
    return section.repeats or _local_name(section.group.name, groups[: groups.index(section.group)])


class Diagram:
    def __init__(self, report: Report) -> None:
        self.report, network = report, report.network
        self.boxes: dict[str, Box] = {}
        self.frames: dict[str, Frame] = {}
        self._drawn_as: dict[str, str] = {}
        self._repeated: set[str] = set()
        """Nodes of a folded loop's later passes. Their first-pass twins stand for them."""
        self.members: list[Box | Frame] = [
            self._add(Box(report.key(port), "port", port.name)) for port in network.inputs
        ]
        self.members += self._members(report.items)
        self.members += [
            self._add(Box(f"o{i}", "port", port.name)) for i, port in enumerate(network.outputs) if port.ref
        ]
        self.arrows = self._arrows()

    def _add(self, box: Box) -> Box:
        self.boxes[box.key] = box
        return box

    def _members(self, items: Sequence[Item]) -> list[Box | Frame]:
        return [self._section(item) if isinstance(item, Section) else self._node(item) for item in items]

    def _node(self, node: Node) -> Box:
        report = self.report
        status, frozen = report.status(node), figures.training(report.cost(node)) == "frozen"
        state = status if status != "resolved" else "frozen" if frozen else ""
        name = "" if re.search(r"(^|_)n\d+$", node.id) else _local_name(node.id, node.groups)
        if name == node.op:
            name = ""
        detail = " ".join(filter(None, (name, {"failed": "✗", "warned": "!", "frozen": "(frozen)"}.get(state))))
        self._drawn_as[node.id] = report.key(node)
        colour = "red" if state == "failed" else colour_of(report, node.op)
        return self._add(Box(report.key(node), "node", shorten(node.op, 28), detail, colour, state))

    def _section(self, section: Section) -> Box | Frame:
        key = self.report.key(section)
        if not section.items:
            self._drawn_as.update({node.id: key for node in section.nodes})
            count = len(section.nodes)
            detail = f"{count:,} nodes" if section.group else ""
            return self._add(Box(key, "closed", _title(section), detail, nodes=count))
        frame = self.frames[key] = Frame(key, _title(section), self._members(section.items))
        shown = len(section.nodes) - len(section.hidden)
        for index, node in enumerate(section.hidden):
            self._drawn_as[node.id] = self._drawn_as[section.nodes[index % shown].id]
            self._repeated.add(node.id)
        return frame

    def _arrows(self) -> list[Arrow]:
        network = self.report.network
        inputs = {port.name: self.report.key(port) for port in network.inputs}
        nodes = {node.id: node for node in network.nodes}
        links: list[tuple[Ref | None, str, Any]] = [
            (ref, self._drawn_as[node.id], node.input_shapes[port])
            for node in network.nodes
            if node.id not in self._repeated
            for port, ref in node.inputs.items()
        ]
        links += [(port.ref, f"o{index}", port.shape) for index, port in enumerate(network.outputs)]
        ends = [
            (ref, self._drawn_as[ref.node] if ref.node else inputs[ref.port], t, shape)
            for ref, t, shape in links
            if ref
        ]
        # A closed box may take hundreds of tensors from one place; an arrow for each would stall the layout.
        kept = {
            (s, t) if "closed" in (self.boxes[s].kind, self.boxes[t].kind) else (ref, t): (ref, s, t, shape)
            for ref, s, t, shape in ends
            if s != t
        }
        arrows, labelled = [], set()
        for ref, source, target, shape in kept.values():
            # A shape is written once, and not after a layer that kept it, except on the way into a failure.
            producer, box = nodes.get(ref.node or ""), self.boxes[target]
            kept_shape = (
                producer and list(producer.input_shapes.values()) == [shape] and self.boxes[source].kind == "node"
            )
            quiet = (kept_shape or ref in labelled) and box.kind != "port" and box.state != "failed"
            labelled.add(ref)
            label = "" if quiet else shorten(shown_shape(shape), 40)
            arrows.append(Arrow(source, target, label))
        return arrows

    def spine(self) -> list[str]:
        """The boxes on the path that passes the most nodes. Of equal branches to several ends, it takes the middle."""
        lengths = {key: box.nodes for key, box in self.boxes.items()}
        previous = {}
        for arrow in self.arrows:  # those into a box come before those out of it
            length = lengths[arrow.source] + self.boxes[arrow.target].nodes
            if length > lengths[arrow.target]:
                lengths[arrow.target] = length
                previous[arrow.target] = arrow.source
        longest = max(lengths.values(), default=0)
        ends = [key for key, length in lengths.items() if length == longest]
        path = ends[(len(ends) - 1) // 2 :][:1]
        while path and path[-1] in previous:
            path.append(previous[path[-1]])
        return path[::-1]

    def _weights(self) -> list[int]:
        """A weight for each arrow, which keeps the spine straight, and each branch straight beside it."""
        spine = self.spine()
        steps = set(itertools.pairwise(spine))
        neighbours = set(itertools.pairwise(self.boxes))
        weights = []
        for arrow in self.arrows:
            ends = (arrow.source, arrow.target)
            if ends in steps:
                weights.append(_SPINE_WEIGHT)
                steps.remove(ends)  # two arrows between the same boxes cannot both be upright
            elif ends in neighbours and arrow.source not in spine and arrow.target not in spine:
                weights.append(_BRANCH_WEIGHT)
            else:
                weights.append(1)
        return weights

    def graphviz(self) -> Any:
        import graphviz

        font = {"fontname": "Courier", "fontsize": str(FONT_SIZE)}
        graph = graphviz.Digraph(
            "network",
            graph_attr={"ranksep": "0.17", "nodesep": "0.3", "bgcolor": "white", **font, "fontsize": "11"},
            node_attr={"shape": "box", "fixedsize": "true", "height": "0.31", **font},
            edge_attr={"arrowsize": "0.5", "color": "#6b7280", **font, "fontsize": "11"},
        )

        def add(parent: Any, members: Sequence[Box | Frame]) -> None:
            for member in members:
                if isinstance(member, Frame):
                    with parent.subgraph(name=f"cluster_{member.key}") as cluster:
                        cluster.attr(
                            label=graphviz.escape(member.title), labeljust="r", style="rounded,dashed", color="#8a8f98"
                        )
                        add(cluster, member.members)
                else:
                    colour, dashed = COLOURS[member.colour], ",dashed" if member.state in ("frozen", "open") else ""
                    look = {"style": f"rounded,filled{dashed}", "color": colour, "fillcolor": f"{colour}26"}
                    parent.node(member.key, graphviz.escape(member.label), width=f"{member.width / 72:.2f}", **look)

        add(graph, self.members)
        for index, (arrow, weight) in enumerate(zip(self.arrows, self._weights())):
            label = graphviz.escape(f" {arrow.label}") if arrow.label else None
            graph.edge(arrow.source, arrow.target, label, id=f"e{index}", weight=str(weight))
        return graph

    def mermaid(self) -> str:
        def quoted(text: str) -> str:
            return '"' + re.sub(r"[^\w ,.()\[\]×?*+/!-]", lambda match: f"#{ord(match[0])};", text) + '"'

        def write(members: Sequence[Box | Frame], indent: str) -> list[str]:
            lines = []
            for member in members:
                if isinstance(member, Frame):
                    inner = write(member.members, indent + "  ")
                    lines += [f"{indent}subgraph n{member.key}[{quoted(member.title)}]", *inner, f"{indent}end"]
                else:
                    form = "([{}])" if member.kind == "port" else "[{}]"
                    lines.append(f"{indent}n{member.key}{form.format(quoted(member.label))}")
            return lines

        arrows = [f"  n{a.source} -->{f'|{quoted(a.label)}|' if a.label else ''} n{a.target}" for a in self.arrows]
        return "\n".join(["flowchart TD", *write(self.members, "  "), *arrows]) + "\n"

"""The diagram as boxes, frames and arrows, written as DOT or Mermaid."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import display_width, shorten
from ..graph import Ref
from ..shapes import shown_shape
from ..solver import Node
from . import figures
from .outline import Item, Section
from .report import Report

FONT_SIZE = 12
CHARACTER_WIDTH = 0.602 * FONT_SIZE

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
    onward: bool
    """Whether it joins consecutive layers. Keeping those upright gives a network a spine; a frame pulls with 128."""


def colour_of(report: Report, op: str) -> str:
    registry = report.network.registry
    return FAMILIES.get(registry[op].category, "grey") if op in registry else "grey"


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
        name = "" if re.search(r"(^|_)n\d+$", node.id) else shorten(node.id, 20)
        detail = " ".join(filter(None, (name, {"failed": "✗", "warned": "!", "frozen": "(frozen)"}.get(state))))
        self._drawn_as[node.id] = report.key(node)
        colour = "red" if state == "failed" else colour_of(report, node.op)
        return self._add(Box(report.key(node), "node", shorten(node.op, 28), detail, colour, state))

    def _section(self, section: Section) -> Box | Frame:
        key, name = self.report.key(section), section.group.name if section.group else ""
        title = section.repeats or shorten(name, 24)
        if not section.items:
            self._drawn_as.update({node.id: key for node in section.nodes})
            return self._add(
                Box(key, "closed", title or section.title, f"{len(section.nodes):,} nodes" if title else "")
            )
        frame = self.frames[key] = Frame(key, title, self._members(section.items))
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
        order = {key: index for index, key in enumerate(self.boxes)}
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
            arrows.append(Arrow(source, target, label, order[target] == order[source] + 1))
        return arrows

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
        for index, arrow in enumerate(self.arrows):
            label = graphviz.escape(f" {arrow.label}") if arrow.label else None
            graph.edge(arrow.source, arrow.target, label, id=f"e{index}", weight="300" if arrow.onward else None)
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

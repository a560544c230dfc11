"""What shows of a network, as boxes, frames and arrows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..graph import Ref
from ..shapes import shown_shape
from ..text import count, display_width, shorten
from .captions import MARKS, name_caption, operation_caption, section_caption
from .colours import colour_of
from .columns import is_frozen
from .outline import Gap, Leaf, Section
from .report import Report

FONT_SIZE = 12
HEIGHT = 22
CHARACTER_WIDTH = 0.602 * FONT_SIZE


@dataclass
class Box:
    key: str
    kind: Literal["port", "node", "joint", "closed"]
    title: str
    detail: str = ""
    colour: str = "grey"
    state: str = ""
    """Empty, `frozen`, `failed`, `warned` or `open`."""
    nodes: int = 1
    """How many nodes it stands for."""

    @property
    def label(self) -> str:
        return f"{self.title} {self.detail}".strip()

    @property
    def width(self) -> float:
        if self.kind == "joint":
            return max(HEIGHT, display_width(self.label) * CHARACTER_WIDTH + 14)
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


class Diagram:
    """With `starred`, a star marks the boxes with inferred arguments. That needs the table's legend beside it."""

    def __init__(self, report: Report, *, starred: bool = False) -> None:
        self._report = report
        self._starred = starred
        self.boxes: dict[str, Box] = {}
        self.frames: dict[str, Frame] = {}
        self._drawn_as: dict[str, str] = {}
        """The key of the box that stands for each node, by its id."""
        self._repeated: set[str] = set()
        """The nodes of a folded loop's later passes. Their twins in the first pass stand for them."""

        description = report.description
        self.members: list[Box | Frame] = []
        for index, port in enumerate(description.inputs):
            self.members.append(self._add(Box(f"i{index}", "port", port.name)))
        self.members += self._inside(None)
        for index, port in enumerate(description.outputs):
            if port.source:
                self.members.append(self._add(Box(f"o{index}", "port", port.name)))
        self.arrows = self._arrows()

    def _add(self, box: Box) -> Box:
        self.boxes[box.key] = box
        return box

    def _inside(self, parent: Section | None) -> list[Box | Frame]:
        members: list[Box | Frame] = []
        for entry in self._report.outline.inside(parent):
            if isinstance(entry, Leaf):
                members.append(self._node(entry))
            elif isinstance(entry, Section) and not entry.closed:
                frame = self.frames[entry.key] = Frame(entry.key, section_caption(entry), self._inside(entry))
                members.append(frame)
            elif isinstance(entry, Gap) and entry.are_later_passes and parent:
                self._draw_as_first_pass(entry, parent)
            else:
                members.append(self._closed(entry))
        return members

    def _node(self, leaf: Leaf) -> Box:
        node = leaf.node
        status = self._report.description.status(node)
        state: str = "" if status == "resolved" else status
        details = [name_caption(leaf)]
        if is_frozen(node.cost):
            state = state or "frozen"
            details.append("(frozen)")
        details.append(MARKS[status])

        self._drawn_as[node.id] = leaf.key
        title = operation_caption(node, starred=self._starred)
        colour = "red" if status == "failed" else colour_of(node.category)
        return self._add(
            Box(leaf.key, "joint" if node.symbol else "node", title, " ".join(filter(None, details)), colour, state)
        )

    def _closed(self, entry: Section | Gap) -> Box:
        nodes = [leaf.node for leaf in self._report.outline.leaves_of(entry)]
        self._drawn_as.update({node.id: entry.key for node in nodes})
        if isinstance(entry, Gap):
            return self._add(Box(entry.key, "closed", count(entry.count, "more node"), nodes=entry.count))

        box = Box(entry.key, "closed", section_caption(entry), nodes=entry.count)
        contents = count(entry.count, "node")
        if any(node.status == "failed" for node in nodes):
            box.colour = "red"
            box.state = "failed"
            contents += ", ✗"
        elif is_frozen(self._report.cost(entry)):
            box.state = "frozen"
            contents += ", frozen"
        box.detail = f"({contents})"
        return self._add(box)

    def _draw_as_first_pass(self, gap: Gap, loop: Section) -> None:
        assert loop.period
        nodes = self._report.description.nodes
        for index in range(gap.first, gap.first + gap.count):
            twin = nodes[loop.first + (index - loop.first) % loop.period]
            self._drawn_as[nodes[index].id] = self._drawn_as[twin.id]
            self._repeated.add(nodes[index].id)

    def _links(self) -> Iterator[tuple[Ref | None, str]]:
        """Each use of a tensor, with the key of the box that uses it."""
        description = self._report.description
        for node in description.nodes:
            if node.id not in self._repeated:
                for ref in node.inputs.values():
                    yield ref, self._drawn_as[node.id]
        for index, port in enumerate(description.outputs):
            yield port.source, f"o{index}"

    def _arrows(self) -> list[Arrow]:
        report = self._report
        input_keys = {port.name: f"i{index}" for index, port in enumerate(report.description.inputs)}
        nodes = {node.id: node for node in report.description.nodes}
        arrows: dict[tuple[str, str, Ref | None], Arrow] = {}
        labelled: set[Ref] = set()
        for ref, target_key in self._links():
            if ref is None:
                continue
            source = self.boxes[self._drawn_as[ref.node] if ref.node else input_keys[ref.port]]
            target = self.boxes[target_key]
            # A closed box may take hundreds of tensors from one place; an arrow for each would stall the layout.
            identity = (source.key, target.key, None if "closed" in (source.kind, target.kind) else ref)
            if source is target or identity in arrows:
                continue

            # A shape is written once, and not after a layer that kept it, except on the way out or into a failure.
            shape = report.tensors[ref].shape
            given = report.input_shapes(nodes[ref.node or ""]) if source.kind in ("node", "joint") else []
            was_kept = shape in given if source.kind == "joint" else given == [shape]
            is_news = not was_kept and ref not in labelled
            labelled.add(ref)
            needs_label = is_news or target.kind == "port" or target.state == "failed"
            arrows[identity] = Arrow(source.key, target.key, shorten(shown_shape(shape), 40) if needs_label else "")
        return list(arrows.values())

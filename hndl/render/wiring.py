"""The diagram in box-drawing characters, for pages that allow no picture.

Each box has a line, and each tensor runs down a lane of its own until its last reader:

    ●    x  [B, 4]
    ├─●  linear  [B, 8]
    ●─╯  add
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .diagram import Box, Diagram, Frame

# A lane that feeds the line's box, by whether it goes on down and by the sides that the connection leaves on.
_JUNCTIONS = {
    (True, "right"): "├",
    (True, "left"): "┤",
    (True, "both"): "┼",
    (False, "right"): "╰",
    (False, "left"): "╯",
    (False, "both"): "┴",
}


def write_wiring(diagram: Diagram) -> str:
    lanes = _Lanes(diagram)
    shapes: dict[str, dict[str, None]] = {key: {} for key in diagram.boxes}
    for arrow in diagram.arrows:
        if arrow.label:
            shapes[arrow.source][arrow.label] = None
    lines = []
    for member, depth in _walk(diagram.members, 0):
        indent = "  " * depth
        if isinstance(member, Frame):
            lines.append((lanes.passing(), f"{indent}{member.title}:"))
        else:
            lines.append((lanes.add(member.key), f"{indent}{member.label}  {', '.join(shapes[member.key])}"))
    width = max(len(drawn) for drawn, _ in lines)
    return "\n".join(f"{drawn:{width}}  {label}".rstrip() for drawn, label in lines)


def _walk(members: Sequence[Box | Frame], depth: int) -> Iterator[tuple[Box | Frame, int]]:
    for member in members:
        yield member, depth
        if isinstance(member, Frame):
            yield from _walk(member.members, depth + 1)


class _Lanes:
    def __init__(self, diagram: Diagram) -> None:
        self._readers: dict[str, set[str]] = {key: set() for key in diagram.boxes}
        """For each box, those that read it and are not drawn yet."""
        for arrow in diagram.arrows:
            self._readers[arrow.source].add(arrow.target)
        self._lanes: list[str | None] = []
        """The box whose result runs down each lane."""

    def passing(self) -> str:
        """A line with no box."""
        return " ".join("│" if source else " " for source in self._lanes)

    def add(self, key: str) -> str:
        """The line of the next box."""
        feeding = [lane for lane, source in enumerate(self._lanes) if source and key in self._readers[source]]
        ended = [lane for lane in feeding if self._read(lane, key)]
        own = ended[0] if ended else self._free_lane(after=max(feeding, default=-1))
        first = min([own, *feeding])
        last = max([own, *feeding])
        line = ""
        for lane, source in enumerate(self._lanes):
            if lane == own:
                line += "●"
            elif lane in feeding:
                side = {first: "right", last: "left"}.get(lane, "both")
                line += _JUNCTIONS[source is not None, side]
            elif source:
                line += "│"
            else:
                line += "─" if first < lane < last else " "
            line += "─" if first <= lane < last else " "
        self._lanes[own] = key if self._readers[key] else None
        return line.rstrip()

    def _read(self, lane: int, reader: str) -> bool:
        """Cross a reader off, and free the lane if that was its last."""
        readers = self._readers[self._lanes[lane] or ""]
        readers.remove(reader)
        if not readers:
            self._lanes[lane] = None
        return not readers

    def _free_lane(self, after: int) -> int:
        for lane in range(after + 1, len(self._lanes)):
            if self._lanes[lane] is None:
                return lane
        self._lanes.append(None)
        return len(self._lanes) - 1

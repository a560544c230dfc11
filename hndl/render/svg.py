"""Draw a laid-out diagram. Graphviz's own SVG fixes its colours and is several times the size."""

from __future__ import annotations

import math
from html import escape
from typing import Any

from ..text import display_width, printable
from .colours import COLOURS
from .diagram import CHARACTER_WIDTH, FONT_SIZE, HEIGHT, Box, Diagram, Frame
from .dot import write_dot
from .graphviz_runner import lay_out

_MARGIN = 6
_SMALL_FONT_SIZE = 11
# The style and weight are stated, as is `stroke="none"`, because ImageMagick has other defaults than SVG.
_FONT = 'font-family="DejaVu Sans Mono, Menlo, Consolas, Courier New, monospace" font-style="normal" font-weight="400"'
_LINE_COLOUR = "#6b7280"
_DASHES = 'stroke-dasharray="4 3"'

Point = tuple[float, float]


class Drawing:
    """A diagram in two forms: one that a page's stylesheet paints, and one that carries its own paint."""

    def __init__(self, diagram: Diagram) -> None:
        layout = lay_out(write_dot(diagram).source)
        _, _, right, self._top = _numbers(layout["bb"])
        self.width = math.ceil(right) + 2 * _MARGIN
        self.height = math.ceil(self._top) + 2 * _MARGIN
        self._boxes: list[tuple[Box, Point]] = []
        self._frames: list[tuple[Frame, Point, Point]] = []
        self._lines = self._heads = self._labels = ""
        for item in layout.get("objects", ()):
            self._place(diagram, item)
        for edge in layout.get("edges", ()):
            if "pos" in edge:
                self._add_arrow(edge["pos"])
            label = diagram.arrows[int(edge["id"][1:])].label
            if label and "lp" in edge:
                self._add_label(label, self._point(edge["lp"]))

    def inline(self) -> str:
        """The drawing as part of a page. style.css paints it in the page's theme."""
        parts = [
            f'<g class="hndl-frame" data-node="{frame.key}">{_frame(frame, start, end)}</g>'
            for frame, start, end in self._frames
        ]
        parts.append(f'<path class="hndl-arrow" d="{self._lines}"/>')
        parts.append(f'<path class="hndl-head" d="{self._heads}"/>')
        parts.append(f'<g class="hndl-shapes">{self._labels}</g>')
        parts += [_styled_box(box, centre) for box, centre in self._boxes]
        return self._svg("".join(parts))

    def document(self) -> str:
        """The drawing as a file of its own, on white. It has no CSS, of which most SVG readers know only a part."""
        frame_paint = f' fill="none" stroke="{COLOURS["grey"]}" {_DASHES}'
        frames = "".join(_frame(frame, start, end, frame_paint) for frame, start, end in self._frames)
        boxes = "".join(_painted_box(box, centre) for box, centre in self._boxes)
        parts = [
            f'<rect width="{self.width}" height="{self.height}" fill="#ffffff" stroke="none"/>',
            f'<g {_FONT} font-size="{_SMALL_FONT_SIZE}" fill="#1f2328" stroke="none">',
            f'<g text-anchor="end" font-weight="bold">{frames}</g>',
            f'<path d="{self._lines}" fill="none" stroke="{_LINE_COLOUR}"/>',
            f'<path d="{self._heads}" fill="{_LINE_COLOUR}"/>',
            f'<g fill="#57606a">{self._labels}</g>',
            f'<g text-anchor="middle" font-size="{FONT_SIZE}">{boxes}</g>',
            "</g>",
        ]
        return self._svg("".join(parts))

    def _svg(self, content: str) -> str:
        size = f'width="{self.width}" height="{self.height}" viewBox="0 0 {self.width} {self.height}"'
        kind = 'xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Network diagram"'
        return f"<svg {kind} {size}>{content}</svg>"

    def _point(self, text: str) -> Point:
        x, y = _numbers(text)[:2]
        return x + _MARGIN, self._top - y + _MARGIN

    def _place(self, diagram: Diagram, item: dict[str, Any]) -> None:
        name = item["name"]
        if name in diagram.boxes:
            self._boxes.append((diagram.boxes[name], self._point(item["pos"])))
        elif "bb" in item:
            left, bottom, right, top = _numbers(item["bb"])
            frame = diagram.frames[name.removeprefix("cluster_")]
            self._frames.append((frame, self._point(f"{left},{top}"), self._point(f"{right},{bottom}")))

    def _add_label(self, label: str, centre: Point) -> None:
        x, y = centre
        width = display_width(label) * CHARACTER_WIDTH * _SMALL_FONT_SIZE / FONT_SIZE
        self._labels += _text(x - width / 2 + 3, y + 3, _escape(label))

    def _add_arrow(self, position: str) -> None:
        """Add a spline, which Graphviz writes as `e,tip point point ...`, and its head."""
        tip, *points = (self._point(word.removeprefix("e,")) for word in position.split(";")[0].split())
        x, y = tip
        u, v = points[-1]
        length = math.hypot(x - u, y - v) or 1
        dx = (x - u) / length
        dy = (y - v) / length
        first, *rest = (f"{a:.0f} {b:.0f}" for a, b in points)
        self._lines += f"M{first}C{' '.join(rest)}L{x - 4 * dx:.0f} {y - 4 * dy:.0f}"
        corners = [f"{round(x) - 5 * dx + side * 2.6 * dy:.1f} {y - 5 * dy - side * 2.6 * dx:.1f}" for side in (1, -1)]
        self._heads += f"M{x:.0f} {y:.0f}L{' '.join(corners)}Z"


def _styled_box(box: Box, centre: Point) -> str:
    words = ("box", box.colour, "" if box.kind == "node" else box.kind, box.state)
    classes = " ".join(f"hndl-{word}" for word in words if word)
    detail = f"<tspan> {_escape(box.detail)}</tspan>" if box.detail else ""
    return f'<g class="{classes}" data-node="{box.key}">{_box(box, centre, _escape(box.title) + detail)}</g>'


def _painted_box(box: Box, centre: Point) -> str:
    """The label is one piece of text, because CairoSVG and ImageMagick misplace a `tspan` in centred text."""
    colour = COLOURS[box.colour]
    fill = "#ffffff" if box.kind == "port" else _tint(colour)
    paint = f' fill="{fill}" stroke="{colour}"'
    if box.state in ("frozen", "open"):
        paint += f" {_DASHES}"
    if box.state == "failed" or box.kind == "closed":
        paint += ' stroke-width="2"'
    return _box(box, centre, _escape(box.label), paint)


def _tint(colour: str) -> str:
    """15% of a colour on white."""
    channels = bytes.fromhex(colour.removeprefix("#"))
    return "#" + bytes(round(255 - 0.15 * (255 - channel)) for channel in channels).hex()


def _box(box: Box, centre: Point, markup: str, paint: str = "") -> str:
    x, y = centre
    place = f'x="{x - box.width / 2:.0f}" y="{y - HEIGHT / 2:.0f}" width="{box.width:.0f}" height="{HEIGHT}"'
    radius = HEIGHT // 2 if box.kind in ("port", "joint") else 5
    return f'<rect {place} rx="{radius}"{paint}/>{_text(x, y + 4, markup)}'


def _frame(frame: Frame, start: Point, end: Point, paint: str = "") -> str:
    left, top = start
    right, bottom = end
    place = f'x="{left:.0f}" y="{top:.0f}" width="{right - left:.0f}" height="{bottom - top:.0f}"'
    return f'<rect {place} rx="8"{paint}/>{_text(right - 8, top + 15, _escape(frame.title))}'


def _text(x: float, y: float, markup: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{markup}</text>'


def _escape(text: str) -> str:
    """XML cannot hold control characters in any form."""
    return escape(printable(text))


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]

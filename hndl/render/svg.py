"""Draw a laid-out diagram. Graphviz's own SVG fixes its colours and is several times the size."""

from __future__ import annotations

import base64
import math
import re
from html import escape
from typing import Any

from ..errors import display_width
from .diagram import CHARACTER_WIDTH, COLOURS, FONT_SIZE, Box, Diagram
from .layout import lay_out

_MARGIN = 6
_HEIGHT = 22

# For the picture that stands in where a notebook is not trusted, and so has neither inline SVG nor a stylesheet.
_PICTURE_STYLE = (
    "svg{background:#fff;font:12px monospace}text{fill:#1f2328;white-space:pre}.hndl-box text{text-anchor:middle}"
    ".hndl-arrow{fill:none;stroke:#6b7280}.hndl-head{fill:#6b7280}.hndl-shapes,.hndl-frame{font-size:11px}"
    ".hndl-box rect{fill:var(--c);stroke:var(--c);fill-opacity:.15}.hndl-frame rect{fill:none;stroke:#8a8f98}"
    ".hndl-frame{text-anchor:end}.hndl-frame rect,.hndl-frozen rect,.hndl-open rect{stroke-dasharray:4 3}"
    + "".join(f".hndl-{name}{{--c:{colour}}}" for name, colour in COLOURS.items())
)


class Drawing:
    def __init__(self, diagram: Diagram) -> None:
        layout = lay_out(diagram.graphviz().source)
        _, _, right, self._top = _numbers(layout["bb"])
        self.width, self.height = math.ceil(right) + 2 * _MARGIN, math.ceil(self._top) + 2 * _MARGIN
        frames, boxes, lines, heads, labels = [], [], [], [], []
        for item in layout.get("objects", ()):
            name = item["name"]
            if name in diagram.boxes:
                boxes.append(self._box(diagram.boxes[name], *self._point(item["pos"])))
            elif "bb" in item:
                frames.append(self._frame(name.removeprefix("cluster_"), diagram, *_numbers(item["bb"])))
        for edge in layout.get("edges", ()):
            if "pos" in edge:
                line, head = self._arrow(edge["pos"])
                lines.append(line)
                heads.append(head)
            if (label := diagram.arrows[int(edge["id"][1:])].label) and "lp" in edge:
                x, y = self._point(edge["lp"])
                width = display_width(label) * CHARACTER_WIDTH * 11 / FONT_SIZE
                labels.append(f'<text x="{x - width / 2 + 3:.0f}" y="{y + 3:.0f}">{escape(label)}</text>')
        arrows = f'<path class="hndl-arrow" d="{"".join(lines)}"/><path class="hndl-head" d="{"".join(heads)}"/>'
        self._content = f'{"".join(frames)}{arrows}<g class="hndl-shapes">{"".join(labels)}</g>{"".join(boxes)}'

    def inline(self, style: str = "") -> str:
        size = f'width="{self.width}" height="{self.height}" viewBox="0 0 {self.width} {self.height}"'
        kind = 'xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Network diagram"'
        return f"<svg {kind} {size}>{style}{self._content}</svg>"

    def document(self) -> str:
        """The drawing as a file of its own, on a white ground."""
        return re.sub(r' data-node="\w+">', ">", self.inline(f"<style>{_PICTURE_STYLE}</style>"))

    def picture(self) -> str:
        """The document as a data URI."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.document().encode()).decode()

    def _point(self, text: str) -> tuple[float, float]:
        x, y = _numbers(text)[:2]
        return x + _MARGIN, self._top - y + _MARGIN

    def _box(self, box: Box, x: float, y: float) -> str:
        classes = " ".join(
            f"hndl-{word}" for word in ("box", box.colour, box.kind != "node" and box.kind, box.state) if word
        )
        place = f'x="{x - box.width / 2:.0f}" y="{y - _HEIGHT / 2:.0f}" width="{box.width:.0f}" height="{_HEIGHT}"'
        detail = f"<tspan> {escape(box.detail)}</tspan>" if box.detail else ""
        text = f'<text x="{x:.0f}" y="{y + 4:.0f}">{escape(box.title)}{detail}</text>'
        rect = f'<rect {place} rx="{11 if box.kind == "port" else 5}"/>'
        return f'<g class="{classes}" data-node="{box.key}">{rect}{text}</g>'

    def _frame(self, key: str, diagram: Diagram, left: float, bottom: float, right: float, top: float) -> str:
        x, y = self._point(f"{left},{top}")
        rect = f'<rect x="{x:.0f}" y="{y:.0f}" width="{right - left:.0f}" height="{top - bottom:.0f}" rx="8"/>'
        text = f'<text x="{x + right - left - 8:.0f}" y="{y + 15:.0f}">{escape(diagram.frames[key].title)}</text>'
        return f'<g class="hndl-frame" data-node="{key}">{rect}{text}</g>'

    def _arrow(self, position: str) -> tuple[str, str]:
        """A spline, which Graphviz writes as `e,tip point point ...`, and its head."""
        tip, *points = (self._point(word.removeprefix("e,")) for word in position.split(";")[0].split())
        (x, y), (u, v) = tip, points[-1]
        length = math.hypot(x - u, y - v) or 1
        dx, dy = (x - u) / length, (y - v) / length
        corners = [(x - 5 * dx + side * 2.6 * dy, y - 5 * dy - side * 2.6 * dx) for side in (1, -1)]
        first, *rest = (f"{a:.0f} {b:.0f}" for a, b in points)
        return f"M{first}C{' '.join(rest)}L{x - 4 * dx:.0f} {y - 4 * dy:.0f}", f"M{x:.0f} {y:.0f}L" + " ".join(
            f"{a - x + round(x):.1f} {b:.1f}" for a, b in corners
        ) + "Z"


def _numbers(text: Any) -> list[float]:
    return [float(word) for word in text.split(",")]

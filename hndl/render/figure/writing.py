"""Write a scene as SVG, with nothing but rectangles, paths and text, and with all paint in plain attributes.

That is the part of SVG that every reader knows. There is no CSS, no marker, no `tspan` and no baseline other than the
usual one, since CairoSVG, ImageMagick or PowerPoint each get one of those wrong.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from ...text import printable
from . import style
from .scene import Label, PlacedBox, PlacedFrame, Point, Rect, Scene, Wire
from .style import Text

_MARGIN = 8
_CORNER = 5
_HEAD_LENGTH = 6
_HEAD_HALF_WIDTH = 2.8
_DOT_RADIUS = 2
_ANCHORS = {-1: "start", 0: "middle", 1: "end"}


def write_svg(scene: Scene, title: str) -> str:
    bounds = scene.bounds()
    scene = scene.mapped(lambda point: (point[0] - bounds.left + _MARGIN, point[1] - bounds.top + _MARGIN))
    width = bounds.width + 2 * _MARGIN
    height = bounds.height + 2 * _MARGIN
    size = f'width="{width}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}" role="img"'
        f' aria-label="{_escaped(title)}">',
        f'<rect {size} fill="{style.WHITE}" stroke="none"/>',
        # The style and weight are stated, as is `stroke="none"`, because ImageMagick has other defaults than SVG.
        f'<g font-family="{style.FONT_FAMILY}" font-style="normal" font-weight="400" stroke="none">',
        '<g id="frames">',
        *map(_frame, sorted(scene.frames, key=lambda frame: frame.level)),
        f'</g>\n<g id="wires" fill="none" stroke="{style.WIRE}">',
        *map(_wire, scene.wires),
        '</g>\n<g id="boxes">',
        *map(_box, scene.boxes),
        f'</g>\n<g id="arrowheads" fill="{style.WIRE}">',
        *(_head(wire) for wire in scene.wires if wire.has_head),
        *map(_dot, scene.dots),
        '</g>\n<g id="labels">',
        *map(_label, scene.labels),
        "</g>\n</g>\n</svg>\n",
    ]
    return "\n".join(lines)


def _frame(frame: PlacedFrame) -> str:
    fill = style.FRAME_FILLS[frame.level % 2]
    stroke = f'stroke="{style.SOFT_INK if frame.is_repeat else style.FRAME_LINE}" stroke-width="0.8"'
    if not frame.cuts:
        return _rect(frame.rect, 7, f'fill="{fill}" {stroke}')
    left, top, right, bottom = frame.rect
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    sides = [
        f"M{start[0]} {start[1]}L{end[0]} {end[1]}"
        for start, end in zip(corners, corners[1:] + corners[:1])
        if not any(x == start[0] == end[0] or y == start[1] == end[1] for x, y in frame.cuts)
    ]
    return _rect(frame.rect, 0, f'fill="{fill}"') + f'<path d="{"".join(sides)}" fill="none" {stroke}/>'


def _wire(wire: Wire) -> str:
    """With rounded corners. It stops inside its arrowhead, whose tip it would blunt."""
    points = list(wire.points)
    if wire.has_head:
        points[-1] = _towards(points[-1], points[-2], _HEAD_LENGTH - 2)
    path = f"M{_xy(points[0])}"
    for before, corner, after in zip(points, points[1:], points[2:]):
        radius = min(_CORNER, _distance(before, corner) // 2, _distance(corner, after) // 2)
        path += f"L{_xy(_towards(corner, before, radius))}Q{_xy(corner)} {_xy(_towards(corner, after, radius))}"
    return f'<path d="{path}L{_xy(points[-1])}"/>'


def _head(wire: Wire) -> str:
    before, tip = wire.points[-2:]
    x, y = _towards(tip, before, _HEAD_LENGTH)
    dx, dy = (_HEAD_HALF_WIDTH, 0) if x == tip[0] else (0, _HEAD_HALF_WIDTH)
    return f'<path d="M{_xy(tip)}L{x - dx:g} {y - dy:g}L{x + dx:g} {y + dy:g}Z"/>'


def _dot(point: Point) -> str:
    x, y = point
    return _rect(Rect(x - _DOT_RADIUS, y - _DOT_RADIUS, x + _DOT_RADIUS, y + _DOT_RADIUS), _DOT_RADIUS, "")


def _box(placed: PlacedBox) -> str:
    rect, box, lines = placed
    paint = f'fill="{style.FILLS[box.kind]}" stroke="{style.ERROR if box.has_failed else style.WIRE}"'
    paint += f' stroke-width="{1.8 if box.form == "block" or box.has_failed else 0.9}"'
    if box.is_frozen:
        paint += ' stroke-dasharray="4 2"'
    radius = min(rect.width, rect.height, 20) // 2 if box.form in ("port", "joint") else 3
    parts = [_rect(rect, radius, paint)]
    if box.count > 1:
        behind = rect.mapped(lambda point: (point[0] + style.STACK_OFFSET, point[1] + style.STACK_OFFSET))
        parts.insert(0, _rect(behind, radius, paint))
    parts += [_sign(rect, box.sign)] if box.sign else _lines(rect, lines)
    return f"<g>{''.join(parts)}</g>"


def _sign(rect: Rect, sign: str) -> str:
    """The cross of ⊕ or ⊗, as lines, because few fonts have those signs."""
    x = (rect.left + rect.right) // 2
    y = (rect.top + rect.bottom) // 2
    path = f"M{x - 5} {y}h10M{x} {y - 5}v10" if sign == "+" else f"M{x - 3.5} {y - 3.5}l7 7M{x + 3.5} {y - 3.5}l-7 7"
    return f'<path d="{path}" fill="none" stroke="{style.INK}" stroke-width="1.2"/>'


def _lines(rect: Rect, lines: Sequence[Text]) -> Iterator[str]:
    top = (rect.top + rect.bottom - sum(line.height for line in lines)) / 2
    for line in lines:
        yield _text((rect.left + rect.right) / 2, top + line.height / 2, line, "middle")
        top += line.height


def _label(label: Label) -> str:
    left, top, right, bottom = label.rect
    x = {-1: left, 0: (left + right) / 2, 1: right}[label.align]
    return _text(x, (top + bottom) / 2, label.text, _ANCHORS[label.align])


def _text(x: float, middle: float, text: Text, anchor: str) -> str:
    font = text.font
    attributes = f'x="{x:g}" y="{middle + 0.35 * font.size:g}" font-size="{font.size}" fill="{font.colour}"'
    if font.is_bold:
        attributes += ' font-weight="bold"'
    if font.is_italic:
        attributes += ' font-style="italic"'
    return f'<text {attributes} text-anchor="{anchor}">{_escaped(text.text)}</text>'


def _rect(rect: Rect, radius: int, paint: str) -> str:
    return f'<rect x="{rect.left}" y="{rect.top}" width="{rect.width}" height="{rect.height}" rx="{radius}" {paint}/>'


def _distance(start: Point, end: Point) -> int:
    return abs(end[0] - start[0]) + abs(end[1] - start[1])


def _towards(start: Point, end: Point, distance: int) -> Point:
    length = _distance(start, end)
    return start[0] + (end[0] - start[0]) * distance // length, start[1] + (end[1] - start[1]) * distance // length


def _xy(point: Point) -> str:
    return f"{point[0]} {point[1]}"


def _escaped(text: str) -> str:
    """XML cannot hold control characters in any form."""
    return escape(printable(text).replace("\n", " "))

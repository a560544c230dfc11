"""Shapes with their places.

A point is `(across, along)`: `along` is the direction in which the network runs. That is `(x, y)` for a figure from top
to bottom, so the layout has no need to know the direction, and the last step swaps the two for one from left to right.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .items import Box
from .style import Text

Point: TypeAlias = tuple[int, int]


class Rect(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def mapped(self, move: Callable[[Point], Point]) -> Rect:
        xs, ys = zip(move((self.left, self.top)), move((self.right, self.bottom)))
        return Rect(min(xs), min(ys), max(xs), max(ys))


class PlacedBox(NamedTuple):
    rect: Rect
    box: Box
    lines: tuple[Text, ...]


class PlacedFrame(NamedTuple):
    rect: Rect
    level: int
    """How many frames are around it."""
    is_repeat: bool
    cuts: tuple[Point, ...] = ()
    """A point on each side that is left open, because the frame goes on in another column."""


class Label(NamedTuple):
    rect: Rect
    text: Text
    align: int = 0
    """-1 for the start of its room, 0 for the middle and 1 for the end."""


class Wire(NamedTuple):
    points: tuple[Point, ...]
    has_head: bool = False


@dataclass
class Scene:
    boxes: list[PlacedBox] = field(default_factory=list)
    frames: list[PlacedFrame] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    dots: list[Point] = field(default_factory=list)
    """Where a wire forks."""
    breaks: list[int] = field(default_factory=list)
    """The places along it at which a new column might start."""

    def add(self, other: Scene, across: int = 0, along: int = 0) -> None:
        moved = other.mapped(lambda point: (point[0] + across, point[1] + along))
        self.boxes += moved.boxes
        self.frames += moved.frames
        self.labels += moved.labels
        self.wires += moved.wires
        self.dots += moved.dots
        self.breaks += [place + along for place in other.breaks]

    def mapped(self, move: Callable[[Point], Point]) -> Scene:
        return Scene(
            boxes=[box._replace(rect=box.rect.mapped(move)) for box in self.boxes],
            frames=[
                each._replace(rect=each.rect.mapped(move), cuts=tuple(map(move, each.cuts))) for each in self.frames
            ],
            labels=[label._replace(rect=label.rect.mapped(move)) for label in self.labels],
            wires=[wire._replace(points=tuple(map(move, wire.points))) for wire in self.wires],
            dots=list(map(move, self.dots)),
        )

    def bounds(self) -> Rect:
        rects = [each.rect for some in (self.boxes, self.frames, self.labels) for each in some]
        rects += [Rect(*point, *point) for wire in self.wires for point in wire.points]
        lefts, tops, rights, bottoms = zip(*rects or [Rect(0, 0, 0, 0)])
        return Rect(min(lefts), min(tops), max(rights), max(bottoms))

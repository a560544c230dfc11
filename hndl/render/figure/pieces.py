"""The size of one box or frame, with its labels and the places where wires meet it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...graph import Ref
from .chains import LEFT, RIGHT
from .items import Box, Frame, Item, Phrase, boxes_in
from .scene import Label, PlacedBox, PlacedFrame, Point, Rect, Scene, Wire
from .style import COUNT, HEADING, NAME, SHAPE, STACK_OFFSET, TITLE, Text

JOINT_RADIUS = 8
PORT_SPACING = 14
_FRAME_PADDING = 9
_HEADER = 16
_NUMBER_SIZE = 12
_NARROWEST_TEXT = 24
_LONGEST_LINE = 180
_LONGEST_LINE_SIDEWAYS = 76
"""From left to right, each box's width adds to the length of the figure."""
_WIDEST_COMMON_BOX = 150


@dataclass
class Piece:
    """An item as it is drawn, with its main wire at 0 across and its start at 0 along."""

    scene: Scene
    length: int
    entries: dict[Ref, int] = field(default_factory=dict)
    exits: dict[Ref, int] = field(default_factory=dict)
    """Where across it each wire comes in at the start, or goes out at the end."""
    taps: dict[Ref, list[Point]] = field(default_factory=dict)
    """For each wire that comes in at a side, the points that it must reach."""


class Sizer:
    def __init__(self, items: Sequence[Item], is_sideways: bool) -> None:
        self.is_sideways = is_sideways
        self.input_side = RIGHT if is_sideways else LEFT
        boxes = [box for box in boxes_in(items) if box.form in ("layer", "block")]
        widths = [self._size(self._lines(box))[0] for box in boxes]
        # Boxes of one width make a tidy column. The few that are much wider keep their own.
        usual = sorted(width for width in widths if width <= _WIDEST_COMMON_BOX)
        typical = usual[len(usual) * 3 // 4] if usual else 0
        self._common_width = max((width for width in widths if width <= 1.3 * typical), default=0)

    def _lines(self, box: Box) -> tuple[Text, ...]:
        longest = _LONGEST_LINE_SIDEWAYS if self.is_sideways else _LONGEST_LINE
        if box.form == "port" and not self.is_sideways:
            return (Text(": ".join(phrase.pieces[0] for phrase in box.phrases), box.phrases[0].font),)
        return tuple(line for phrase in box.phrases for line in _broken(phrase, longest))

    def _size(self, lines: Sequence[Text]) -> tuple[int, int]:
        """Across and along."""
        width = _even(max(_NARROWEST_TEXT, *(line.width for line in lines)) + 8)
        height = _even(sum(line.height for line in lines) + 6)
        return (height + 4, width) if self.is_sideways else (width, height)

    def is_open(self, item: Item, side: int) -> bool:
        """Whether a wire can come in at this side. From left to right, a frame has its title or its shape there."""
        if not self.is_sideways or isinstance(item, Box):
            return True
        return side == RIGHT and not item.shape

    def box(self, box: Box, entries: Mapping[Ref, int], exits: Mapping[Ref, int], sides: Mapping[Ref, int]) -> Piece:
        """`entries` and `exits` number the wires outwards from the main one, with those on the left below 0.

        `sides` has the wires that come in at a side instead.
        """
        if box.form == "end":
            return Piece(Scene(), 0, entries=dict.fromkeys(entries, 0), exits=dict.fromkeys(exits, 0))
        lines: tuple[Text, ...] = ()
        if box.form == "joint":
            width = length = 2 * JOINT_RADIUS
            spacing = JOINT_RADIUS + PORT_SPACING  # its second wire passes it, and turns in at the side
        else:
            lines = self._lines(box)
            width, length = self._size(lines)
            spacing = PORT_SPACING
            if box.form != "port":
                width = max(width, self._common_width)
            elif self.is_sideways:
                length += 4
            else:
                width += 8
            outermost = max(map(abs, [0, *entries.values(), *exits.values()]))
            width = max(width, 2 * (outermost + 1) * spacing if outermost else 0)
        half = width // 2
        piece = Piece(Scene(boxes=[PlacedBox(Rect(-half, 0, half, length), box, lines)]), length)
        piece.taps = {ref: [(side * half, length // 2)] for ref, side in sides.items()}
        piece.entries = {ref: number * spacing for ref, number in entries.items()}
        piece.exits = {ref: number * spacing for ref, number in exits.items()}
        piece.scene.labels += self._beside(box, half, length, sides.values())
        if box.shape and not self.is_sideways:
            piece.scene.labels.append(_shape_after(box, length + (STACK_OFFSET if box.count > 1 else 0)))
        return piece

    def _beside(self, box: Box, half: int, length: int, wired: Collection[int]) -> Iterator[Label]:
        """The name, the count and from left to right the shape. They keep clear of a wire at the side."""
        name = Text(box.name, NAME)
        count = Text(f"× {box.count:,}" if box.count > 1 else "", COUNT)
        shape = Text(box.shape, SHAPE)
        texts = {LEFT: [count, name], RIGHT: [shape]} if self.is_sideways else {LEFT: [name], RIGHT: [count]}
        if self.is_sideways and RIGHT in wired and LEFT not in wired:
            texts = {LEFT: [shape, count, name]}
        for side, some in texts.items():
            near = half + (2 if self.is_sideways else 5) + (STACK_OFFSET if box.count > 1 else 0)
            for text in (text for text in some if text.text):
                thickness, extent = _even(text.width), _even(text.height)
                if self.is_sideways:
                    thickness, extent = extent, thickness
                end = length // 2 - 3 if side in wired else (length + extent) // 2
                left, right = sorted((side * near, side * (near + thickness)))
                align = -side
                if self.is_sideways:
                    align = RIGHT if side in wired else 0
                yield Label(Rect(left, end - extent, right, end), text, align)
                near += thickness

    def frame(self, frame: Frame, inside: Piece, level: int) -> Piece:
        """A frame around its members. Its title and count keep clear of the wires that come in."""
        title = Text(frame.name, HEADING)
        count = Text(f"× {frame.count:,}" if frame.count > 1 else "", COUNT)
        title_width = _even(title.width)
        count_width = _even(count.width)
        length = inside.length
        numbers = []
        if frame.is_numbered:
            length += _NUMBER_SIZE
            for number, (given, result) in enumerate(zip(frame.carried, frame.outputs), 1):
                numbers.append(_stream_number(number, inside.entries[given], 2))
                numbers.append(_stream_number(number, inside.exits[result], inside.length - 2))
        inside.scene.labels += numbers
        bounds = inside.scene.bounds()
        left = bounds.left - _FRAME_PADDING
        right = bounds.right + _FRAME_PADDING
        if self.is_sideways:
            left -= _HEADER - 4 if title.text or count.text else 0
            length = max(length, title_width + count_width + 20)
            title_rect = Rect(left + 2, 6, left + _HEADER, 6 + title_width)
            count_rect = Rect(left + 2, length - 6 - count_width, left + _HEADER, length - 6)
        else:
            wires = [0, *inside.entries.values(), *(number.rect.right for number in numbers[::2])]
            left = min(left, min(wires) - title_width - 10)
            right = max(right, max(wires) + count_width + 12)
            title_rect = Rect(left + 6, 2, left + 6 + title_width, _HEADER)
            count_rect = Rect(right - 6 - count_width, 2, right - 6, _HEADER)

        scene = Scene(frames=[PlacedFrame(Rect(left, 0, right, length), level, frame.count > 1)])
        scene.add(inside.scene)
        if length > inside.length:
            scene.wires += [Wire(((across, inside.length), (across, length))) for across in inside.exits.values()]
        labels = [Label(title_rect, title, LEFT), Label(count_rect, count, RIGHT)]
        if frame.shape and self.is_sideways:
            shape = Text(frame.shape, SHAPE)
            labels.append(Label(Rect(right + 2, length - _even(shape.width), right + 14, length), shape, RIGHT))
        elif frame.shape:
            labels.append(_shape_after(frame, length))
        scene.labels += [label for label in labels if label.text.text]
        return Piece(scene, length, entries=inside.entries, exits=inside.exits, taps=inside.taps)

    def header(self, frame: Frame) -> int:
        """The room at a frame's start that its title and count take."""
        if frame.is_numbered:
            return _HEADER - 2
        return 2 if self.is_sideways or not (frame.name or frame.count > 1) else _HEADER - 4


def _stream_number(number: int, across: int, along: int) -> Label:
    return Label(Rect(across + 1, along, across + 9, along + _NUMBER_SIZE), Text(str(number), NAME))


def _shape_after(item: Item, length: int) -> Label:
    shape = Text(item.shape, SHAPE)
    return Label(Rect(6, length + 1, 6 + _even(shape.width), length + 13), shape, LEFT)


def _broken(phrase: Phrase, longest: int) -> Iterator[Text]:
    """A phrase in lines. It breaks at its commas, and a title that is still too long at its spaces."""
    pieces = list(phrase.pieces)
    if phrase.font == TITLE and phrase.font.width(pieces[0]) > longest:
        words = pieces[0].split(" ")
        if words[1:] and re.fullmatch(r"(\w+×)+\w+", words[0]):  # a kernel's size reads best on its own line
            yield Text(words.pop(0), phrase.font)
        *heads, pieces[0] = _filled(words, " ", phrase, longest)
        yield from (Text(head, phrase.font) for head in heads)
    yield from (Text(line, phrase.font) for line in _filled(pieces, ", ", phrase, longest))


def _filled(words: Sequence[str], joiner: str, phrase: Phrase, longest: int) -> list[str]:
    lines = [words[0]]
    for word in words[1:]:
        longer = lines[-1] + joiner + word
        if phrase.font.width(longer) <= longest or len(lines[-1]) == 1:
            lines[-1] = longer
        else:
            lines.append(word)
    return lines


def _even(length: float) -> int:
    """Rounded up, so that its middle is a whole pixel too."""
    return 2 * math.ceil(length / 2)

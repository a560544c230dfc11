"""Put a figure's network, insets and notes on a page, in as many columns as suit it best."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .content import Content
from .items import boxes_in, has_numbers
from .layout import lay_out
from .pieces import Sizer
from .scene import Label, Rect, Scene
from .style import SHAPE, Text
from .turning import turned
from .wrapping import chosen_cuts, possible_cuts, wrapped

# In pixels, across and along: the text of a page of a paper, and a slide. Titles then have 9 points.
_UPRIGHT_PAGE = (640, 840)
_SIDEWAYS_PAGE = (560, 960)
_U_BONUS = 0.4
_TANGLED = 0.6
_INSET_SPACING = 24


class Page(NamedTuple):
    scene: Scene
    """In x and y."""
    scale: float
    """How many times too large for a page it is."""
    is_tangled: bool
    """Whether many wires lead from one column to the next."""


def page_of(content: Content, notes: Sequence[str], is_sideways: bool) -> Page:
    size = _SIDEWAYS_PAGE if is_sideways else _UPRIGHT_PAGE
    strip = lay_out(content.items, Sizer(content.items, is_sideways))
    inset_sizer = Sizer([item for items in content.insets for item in items], is_sideways)
    insets = [lay_out(items, inset_sizer) for items in content.insets]

    def scale(scene: Scene) -> float:
        bounds = scene.bounds()
        return max(bounds.width / size[0], bounds.height / size[1])

    choices = [(scene, cost) for main, cost in _foldings(strip, size) for scene in _with_insets(main, insets, size)]
    best, cost = min(choices, key=lambda choice: 2 * max(scale(choice[0]), 1) + choice[1])
    scene = best.mapped(lambda point: (point[1], point[0])) if is_sideways else best
    _add_notes(scene, [*notes, *_legend(content)])
    return Page(scene, scale(best), is_tangled=cost > _TANGLED)


def _foldings(strip: Scene, size: tuple[int, int]) -> Iterator[tuple[Scene, float]]:
    """Ways to lay the strip down, each with how much larger than a page a figure may be before it is worth that."""
    yield strip, 0
    bounds = strip.bounds()
    cuts = possible_cuts(strip)
    if u_shape := turned(strip, cuts):
        yield u_shape, -_U_BONUS
    ideal = round(math.sqrt(bounds.height / size[1] * size[0] / max(bounds.width, 1)))
    for columns in range(max(2, ideal - 1), ideal + 3):
        places = chosen_cuts(strip, cuts, columns)
        yield wrapped(strip, places), sum(cuts[place] for place in places) / size[1]


def _with_insets(main: Scene, insets: Sequence[Scene], size: tuple[int, int]) -> Iterator[Scene]:
    """The insets in columns beside the network, or in rows after it."""
    if not insets:
        yield main
        return
    bounds = main.bounds()
    for room in (bounds.height, max(bounds.height, size[1])):
        scene = Scene()
        scene.add(main)
        left = right = bounds.right + _INSET_SPACING + 8
        top = bounds.top
        for inset in insets:
            own = inset.bounds()
            if top > bounds.top and top + own.height > bounds.top + room:
                left = right + _INSET_SPACING
                top = bounds.top
            scene.add(inset, left - own.left, top - own.top)
            top += own.height + _INSET_SPACING
            right = max(right, left + own.width)
        yield scene

    scene = Scene()
    scene.add(main)
    top = bottom = bounds.bottom + _INSET_SPACING
    left = bounds.left
    for inset in insets:
        own = inset.bounds()
        if left > bounds.left and left + own.width > bounds.left + max(bounds.width, size[0]):
            top = bottom + _INSET_SPACING
            left = bounds.left
        scene.add(inset, left - own.left, top - own.top)
        left += own.width + _INSET_SPACING
        bottom = max(bottom, top + own.height)
    yield scene


def _legend(content: Content) -> Iterator[str]:
    """Only what a reader could not guess."""
    boxes = [box for items in (content.items, *content.insets) for box in boxes_in(items)]
    if content.insets:
        yield "Insets show the blocks of the same name. A range or a letter is a size that varies."
    if any(has_numbers(item) for items in (content.items, *content.insets) for item in items):
        yield "In a repeat, each numbered output is the next pass's input of that number."
    if content.has_marks:
        yield "Boxes with the same mark share weights."
    if any(box.is_frozen for box in boxes):
        yield "Dashed boxes are frozen."


def _add_notes(scene: Scene, notes: Sequence[str]) -> None:
    bounds = scene.bounds()
    top = bounds.bottom + 10
    for note in notes:
        text = Text(note, SHAPE)
        scene.labels.append(Label(Rect(bounds.left, top, bounds.left + math.ceil(text.width), top + 12), text, -1))
        top += 13

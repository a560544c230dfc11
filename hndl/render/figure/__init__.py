"""Draw a `Description` as a figure for a paper or a slide.

The files work in this order:

| Files | Give |
| --- | --- |
| `dataflow`, `sharing` | The wiring, and the weights that nodes have in common |
| `grouping`, `repeats` | `parts`: the layers that make one box, blocks, and what truly repeats |
| `content`, `boxes`, `blocks`, `wording` | `items`: boxes and frames with their texts, for one depth |
| `chains`, `pieces`, `layout`, `tracks` | A `scene`: one long strip |
| `wrapping`, `turning`, `page` | The strip in columns or as a U, with its insets and notes |
| `writing`, `style` | SVG |

Graphviz is not used, because it cannot wrap a long network, keep wires at right angles inside frames, or give the same
picture in each of its versions.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator

from ...description import Description
from ...errors import HNDLError
from ...values import brief
from .blocks import Blocks, count_boxes
from .content import Content, Opening
from .dataflow import Dataflow
from .grouping import Grouping
from .items import boxes_in
from .page import Page, page_of
from .writing import write_svg

__all__ = ["DIRECTIONS", "check_options", "to_svg"]

DIRECTIONS = ("TB", "LR")
MOST_BOXES = 600
_FEW_BOXES = 24
"""A network with no more than this needs no insets."""
_WORTH_AN_INSET = 12
_WORTH_AN_INSET_IF_TIGHT = 4
"""The boxes that an inset must save."""
_MOST_ON_A_PAGE = 90
_LARGEST_SCALE = 1.35
"""A figure this much larger than a page has titles of 6.7 points on it."""
_DEEPEST = 8


def check_options(direction: object, depth: object) -> None:
    if not isinstance(direction, str) or direction not in DIRECTIONS:
        remedy = 'use "TB" for top to bottom, or "LR" for left to right'
        raise HNDLError("E_ARGUMENT", f"direction cannot be {brief(direction)}", help=remedy)
    if depth is not None and (isinstance(depth, bool) or not isinstance(depth, numbers.Integral) or int(depth) < 0):
        remedy = "give the number of levels to open, from 0, or leave it out to fit a page"
        raise HNDLError("E_ARGUMENT", f"depth cannot be {brief(depth)}", help=remedy)


def to_svg(description: Description, *, direction: str = "TB", depth: int | None = None) -> str:
    """The text of an SVG file. With no `depth`, as much is opened as fits a page."""
    check_options(direction, depth)
    if not description.has_network:
        raise HNDLError("E_ARGUMENT", "there is no network to draw", help="give it an input's shape and a layer")
    figure = _Figure(description, is_sideways=direction == "LR")
    page = figure.fitted() if depth is None else figure.at_depth(int(depth))
    return write_svg(page.scene, f"Diagram of {description.name or 'a neural network'}")


class _Figure:
    def __init__(self, description: Description, is_sideways: bool) -> None:
        self._is_sideways = is_sideways
        self._flow = Dataflow(description)
        grouping = Grouping(self._flow)
        self._parts = grouping.parts
        self._blocks = Blocks(grouping.parts, grouping.repeats)
        has_errors = any(diagnostic.severity == "error" for diagnostic in description.diagnostics)
        self._notes = ["This network has errors, so parts may be missing."] if has_errors else []

    def _content(self, opening: Opening) -> Content:
        return Content(self._flow, self._parts, self._blocks, opening)

    def at_depth(self, depth: int) -> Page:
        content = self._content(Opening(depth))
        boxes = _count_drawn(content)
        if boxes > MOST_BOXES:
            message = f"the figure would have {boxes:,} boxes, and can have {MOST_BOXES}"
            remedy = (
                "give a smaller depth" if depth else "put its layers in blocks or submodules, which can stay closed"
            )
            raise HNDLError("E_RESOURCE", message, help=f"{remedy}; to_html() shows a network of this size")
        return page_of(content, self._notes, self._is_sideways)

    def fitted(self) -> Page:
        """The most detailed figure that fits a page, or else the least detailed."""
        plainest = self.at_depth(0)
        for content in self._contents():
            if _count_drawn(content) <= _MOST_ON_A_PAGE:
                page = page_of(content, self._notes, self._is_sideways)
                # Beside a network that is too long anyway, insets cost little.
                largest = max(_LARGEST_SCALE, plainest.scale * (1.15 if content.insets else 1))
                if page.scale <= largest and not page.is_tangled:
                    return page
        return plainest

    def _contents(self) -> Iterator[Content]:
        """From the most detail to the least."""
        is_small = count_boxes(self._parts) <= _FEW_BOXES
        usual = frozenset() if is_small else self._blocks.worth_insets(_WORTH_AN_INSET)
        for_want_of_room = self._blocks.worth_insets(_WORTH_AN_INSET_IF_TIGHT)
        deepest = 0
        while deepest < _DEEPEST and not self._content(Opening(deepest, usual, is_tidied=True)).is_all_open:
            deepest += 1
        for depth in range(deepest, -1, -1):
            openings = [
                Opening(depth, closed, bool(closed), is_tidied=True, inset_depth=inset_depth if closed else 1)
                for closed in (usual, for_want_of_room)
                for inset_depth in (2, 1)
            ]
            openings.append(Opening(depth, usual, has_insets=False, is_tidied=True))
            yield from map(self._content, dict.fromkeys(openings))


def _count_drawn(content: Content) -> int:
    return sum(1 for items in (content.items, *content.insets) for _ in boxes_in(items))

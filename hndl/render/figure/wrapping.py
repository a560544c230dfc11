"""Cut a long strip into columns, and lead each wire from the foot of one column to the head of the next."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence

from .scene import Point, Scene, Wire

WIRE_SPACING = 7
_GUTTER = 14
_ARROWHEAD = 5
_LONGEST_WHOLE_REPEAT = 1400
"""A shorter repeat is never cut, since its count would then stand on only one piece."""

# What a cut costs, as the pixels by which a column may be too long or too short to avoid it.
_WIRE_COST = 50
_FRAME_COST = 70
_REPEAT_COST = 600


def possible_cuts(strip: Scene) -> dict[int, int]:
    """The places along a strip where no box, label or turn of a wire is, each with the cost of cutting there."""
    places = sorted(set(strip.breaks))
    costs = dict.fromkeys(places, 0)

    def within(top: int, bottom: int) -> list[int]:
        return places[bisect.bisect_left(places, top) : bisect.bisect_right(places, bottom)]

    wires = dict.fromkeys(places, 0)
    blocked = set()
    for box in strip.boxes:
        blocked.update(within(box.rect.top - _ARROWHEAD, box.rect.bottom))
    for label in strip.labels:
        blocked.update(within(label.rect.top, label.rect.bottom))
    for frame in strip.frames:
        blocked.update(within(frame.rect.top, frame.rect.top + 18), within(frame.rect.bottom - 8, frame.rect.bottom))
        if frame.is_repeat and frame.rect.height < _LONGEST_WHOLE_REPEAT:
            blocked.update(within(frame.rect.top, frame.rect.bottom))
        for place in within(frame.rect.top, frame.rect.bottom):
            costs[place] += _REPEAT_COST if frame.is_repeat else _FRAME_COST
    for wire in strip.wires:
        for _, along in wire.points:
            blocked.update(within(along, along))
        for place in within(wire.points[0][1], wire.points[-1][1]):
            wires[place] += 1
    # One wire to the next column is easy to follow, and four are a maze.
    return {place: cost + _WIRE_COST * wires[place] ** 2 for place, cost in costs.items() if place not in blocked}


def wrapped(strip: Scene, places: Sequence[int]) -> Scene:
    bounds = strip.bounds()
    page = Scene()
    ends: list[Point] = []
    right = 0
    for top, bottom in itertools.pairwise([bounds.top - 1, *places, bounds.bottom + 1]):
        column = slice_of(strip, top, bottom)
        gutter = range(right + _GUTTER, right + _GUTTER + WIRE_SPACING * len(ends), WIRE_SPACING)
        shift = gutter.stop + _GUTTER - WIRE_SPACING - column.bounds().left
        page.add(column, shift, -top)
        starts = [across + shift for across in crossings(strip, top)]
        page.wires += _connections(ends, gutter, starts)
        ends = [(across + shift, bottom - top) for across in crossings(strip, bottom)]
        right = column.bounds().right + shift
    return page


def chosen_cuts(strip: Scene, cuts: Mapping[int, int], columns: int) -> list[int]:
    """Cheap cuts that make columns of about one length."""
    _, top, _, bottom = strip.bounds()
    places: list[int] = []
    for remaining in range(columns, 1, -1):
        ideal = top + (bottom - top) / remaining
        costs = {place: cost + abs(place - ideal) for place, cost in cuts.items() if place > top}
        if not costs:
            break
        top = min(costs, key=costs.__getitem__)
        places.append(top)
    return places


def _connections(ends: Sequence[Point], gutter: Sequence[int], starts: Sequence[int]) -> Iterator[Wire]:
    """Down, across, up the gutter, across and down. The wire on the right makes the first inner turn, so none cross."""
    for index, (end, across, start) in enumerate(zip(reversed(ends), gutter, reversed(starts))):
        below = end[1] + 6 + WIRE_SPACING * index
        above = -6 - WIRE_SPACING * (len(ends) - 1 - index)
        yield Wire((end, (end[0], below), (across, below), (across, above), (start, above), (start, 0)))


def crossings(strip: Scene, along: int) -> list[int]:
    """Where across the strip wires pass a cut, from left to right."""
    segments = (segment for wire in strip.wires for segment in itertools.pairwise(wire.points))
    return sorted(start[0] for start, end in segments if start[1] < along < end[1])


def slice_of(strip: Scene, top: int, bottom: int) -> Scene:
    """What lies between two cuts."""
    part = Scene(
        boxes=[box for box in strip.boxes if top <= box.rect.top < bottom],
        labels=[label for label in strip.labels if top <= label.rect.top < bottom],
        dots=[dot for dot in strip.dots if top <= dot[1] < bottom],
    )
    for frame in strip.frames:
        rect = frame.rect
        if rect.top < bottom and top < rect.bottom:
            cuts = [((rect.left + rect.right) // 2, along) for along in (top, bottom) if rect.top < along < rect.bottom]
            clipped = rect._replace(top=max(rect.top, top), bottom=min(rect.bottom, bottom))
            part.frames.append(frame._replace(rect=clipped, cuts=tuple(cuts)))
    for wire in strip.wires:  # none ever runs backwards
        if wire.points[0][1] < bottom and top < wire.points[-1][1]:
            part.wires.append(_clipped(wire, top, bottom))
    return part


def _clipped(wire: Wire, top: int, bottom: int) -> Wire:
    before = [(across, top) for across, along in wire.points if along < top]
    inside = [point for point in wire.points if top <= point[1] <= bottom]
    after = [(across, bottom) for across, along in wire.points if along > bottom]
    return Wire((*before[-1:], *inside, *after[:1]), wire.has_head and not after)

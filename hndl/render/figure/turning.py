"""Bend a strip into a U, so that the long skips of an encoder and a decoder go straight across."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .scene import Point, Scene, Wire
from .tracks import corners
from .wrapping import WIRE_SPACING, crossings, slice_of

_FEWEST_SKIPS = 2
_BETWEEN_ARMS = 36


class _Skip(NamedTuple):
    """A wire that goes out to a lane on the right, down it, and back in."""

    wire: int
    turn: int
    """The position among the wire's points of the corner at which it enters the lane."""
    top: int
    bottom: int


def turned(strip: Scene, cuts: Mapping[int, int]) -> Scene | None:
    """The strip as a U, if it has skips that lie one inside the other."""
    found = _skips(strip)
    around = {place: [skip for skip in found if skip.top < place < skip.bottom] for place in cuts}
    most = max(map(len, around.values()), default=0)
    if most < _FEWEST_SKIPS:
        return None

    def cost(place: int) -> float:
        middle = (max(skip.top for skip in around[place]) + min(skip.bottom for skip in around[place])) / 2
        return cuts[place] + abs(place - middle)

    bend = min((place for place in cuts if len(around[place]) == most), key=cost)
    skips = sorted(around[bend], key=lambda skip: -skip.top)
    if any(inner.bottom >= outer.bottom or inner.top == outer.top for inner, outer in itertools.pairwise(skips)):
        return None
    stretches = _stretches(skips, bend, cuts)
    if stretches is None:
        return None

    def stretched(along: int) -> int:
        return along + sum(length for place, length in stretches.items() if place < along)

    return _bent(strip.mapped(lambda point: (point[0], stretched(point[1]))), stretched(bend), skips)


def _skips(strip: Scene) -> list[_Skip]:
    """Those with nothing further right at either end, which a wire straight across would hit."""
    rects = [each.rect for some in (strip.boxes, strip.labels, strip.frames) for each in some]
    skips = []
    for index, wire in enumerate(strip.wires):
        for turn in range(1, len(wire.points) - 2):
            before, top, bottom, after = wire.points[turn - 1 : turn + 3]
            if top[0] != bottom[0] or before[0] >= top[0] or after[0] >= top[0]:
                continue
            in_the_way = (rect for rect in rects if rect.right > top[0])
            if not any(rect.top <= along <= rect.bottom for rect in in_the_way for along in (top[1], bottom[1])):
                skips.append(_Skip(index, turn, top[1], bottom[1]))
    return skips


def _stretches(skips: Sequence[_Skip], bend: int, cuts: Mapping[int, int]) -> dict[int, int] | None:
    """Where to lengthen the strip, and by how much, so that both ends of each skip are equally far from the bend."""
    stretches = {}
    cuts = {**cuts, bend - 1: cuts[bend]}  # the bend's own gap can lengthen either arm
    top = bottom = bend
    for skip in skips:
        excess = (skip.bottom - bottom) - (top - skip.top)
        if excess > 0:
            places = [place for place in cuts if skip.top < place < top]
        else:
            places = [place for place in cuts if bottom <= place < skip.bottom]
        if excess and not places:
            return None
        if excess:
            stretches[min(places, key=cuts.__getitem__)] = abs(excess)
        top = skip.top
        bottom = skip.bottom
    return stretches


def _bent(strip: Scene, bend: int, skips: Sequence[_Skip]) -> Scene:
    skipping = {skip.wire for skip in skips}
    rest = replace(strip, wires=[wire for index, wire in enumerate(strip.wires) if index not in skipping])
    bounds = rest.bounds()
    scene = slice_of(rest, bounds.top - 1, bend)
    second_arm = slice_of(rest, bend, bounds.bottom + 1)
    mirror = scene.bounds().right + _BETWEEN_ARMS + second_arm.bounds().right

    def rotated(point: Point) -> Point:
        return mirror - point[0], 2 * bend - point[1]

    second_arm = second_arm.mapped(rotated)
    second_arm.labels = [label._replace(align=-label.align) for label in second_arm.labels]
    scene.add(second_arm)
    for skip in skips:
        points, has_head = strip.wires[skip.wire]
        across = [*points[: skip.turn], *map(rotated, points[skip.turn + 2 :])]
        scene.wires.append(Wire(corners(across), has_head))
    for index, across_at in enumerate(reversed(crossings(rest, bend))):
        below = bend + 12 + WIRE_SPACING * index
        other = mirror - across_at
        scene.wires.append(Wire(((across_at, bend), (across_at, below), (other, below), (other, bend))))
    return scene

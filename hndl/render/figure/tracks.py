"""Wires between two ranks: each that moves sideways gets a track, and forks are joined up into lines."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .scene import Point, Scene, Wire

_CLEARANCE = 5
_OVERLAP_COST = 100


class Bar(NamedTuple):
    """A wire in the gap between two ranks: where across it comes in, and where it goes on."""

    source: int
    targets: tuple[int, ...]

    @property
    def low(self) -> int:
        return min(self.source, *self.targets)

    @property
    def high(self) -> int:
        return max(self.source, *self.targets)


def assign_tracks(bars: Sequence[Bar]) -> dict[Bar, int]:
    """A track for each bar that is not just straight, counted from 0, in an order with few crossings."""
    order: list[Bar] = []
    for bar in bars:
        if bar.low == bar.high:
            continue
        cost = sum(_crossings(bar, other) for other in order)
        costs = [cost]
        for other in order:
            cost += _crossings(other, bar) - _crossings(bar, other)
            costs.append(cost)
        order.insert(costs.index(min(costs)), bar)
    tracks: dict[Bar, int] = {}
    for bar in order:
        met = [other for other in tracks if other.low - _CLEARANCE <= bar.high and bar.low <= other.high + _CLEARANCE]
        tracks[bar] = 1 + max((tracks[other] for other in met), default=-1)
    return tracks


def _crossings(upper: Bar, lower: Bar) -> int:
    """How often two wires cross if the first has the earlier track. Running along each other is far worse."""
    crossings = sum(lower.low <= target <= lower.high for target in upper.targets)
    crossings += 1 if upper.low <= lower.source <= upper.high else 0
    overlaps = any(abs(target - lower.source) < _CLEARANCE for target in upper.targets)
    return crossings + (_OVERLAP_COST if overlaps else 0)


def draw_net(scene: Scene, segments: Sequence[tuple[Point, Point]], heads: Collection[Point]) -> None:
    """Add one tensor's segments as unbroken lines, with a dot at each fork and an arrowhead at each of `heads`."""
    following: dict[Point, list[Point]] = defaultdict(list)
    arrivals: Counter[Point] = Counter()
    for start, end in dict.fromkeys(segments):
        if start != end:
            following[start].append(end)
            arrivals[end] += 1
    for start, ends in list(following.items()):
        if len(ends) > 1:
            scene.dots.append(start)
        elif arrivals[start]:
            continue
        for end in ends:
            points = [start, end]
            while len(following.get(points[-1], ())) == 1:
                points.append(following[points[-1]][0])
            scene.wires.append(Wire(corners(points), points[-1] in heads))


def corners(points: Sequence[Point]) -> tuple[Point, ...]:
    """A line's ends, and the points at which it turns."""
    kept = [points[0]]
    for point, following in zip(points[1:], points[2:]):
        if kept[-1][0] != following[0] and kept[-1][1] != following[1]:
            kept.append(point)
    return (*kept, points[-1])

"""Lay a network out as one long strip, frame by frame, with wires that turn at right angles."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ...graph import Ref
from .chains import LEFT, RIGHT, Border, Chain, Chains, Net
from .items import Box, Frame, Item
from .pieces import JOINT_RADIUS, Piece, Sizer
from .scene import Label, Point, Rect, Scene
from .style import NAME, Text
from .tracks import Bar, assign_tracks, draw_net

_CHAIN_SPACING = 12
_TRACK_SPACING = 7
_AFTER_BOX = 7
_BEFORE_BOX = 9
"""Room for an arrowhead."""


def lay_out(items: Sequence[Item], sizer: Sizer) -> Scene:
    """The spine ends in the output that has the longest path to it."""
    steps: dict[Ref | None, int] = {None: 0}
    lengths = {}
    for item in items:
        lengths[item] = 1 + max((steps[ref] for ref in item.inputs), default=0)
        steps.update(dict.fromkeys(item.outputs, lengths[item]))
    ends = [item for item in items if not item.outputs] or items
    chains = Chains(items, max(ends, key=lengths.__getitem__), Border(), sizer.input_side)
    return _Level(chains, sizer, 0).piece().scene


def _lay_out_frame(
    frame: Frame, main: Ref | None, sides: Mapping[Ref, int], beside: Collection[Ref], sizer: Sizer, level: int
) -> Piece:
    """`main` is the output that the frame's chain goes on with. For `sides` and `beside`, see `Border`."""
    entries = {ref: Box(form="end", outputs=[ref], sources={ref: None}) for ref in frame.inputs}
    exits = {ref: Box(form="end", inputs=[ref], sources={None: ref}) for ref in frame.outputs}
    ends = entries | exits
    last = exits[main] if main else frame.members[-1]
    items = [*entries.values(), *frame.members, *exits.values()]
    border = Border(
        ends=list(ends.values()),
        sides={ends[ref]: side for ref, side in sides.items()},
        beside=[ends[ref] for ref in beside],
    )
    chains = Chains(items, last, border, sizer.input_side)
    inner = _Level(chains, sizer, level + 1, header=sizer.header(frame))
    inside = inner.piece()
    inside.entries = {ref: inner.across(end) for ref, end in entries.items() if ref not in beside}
    inside.exits = {ref: inner.across(end) for ref, end in exits.items()}
    return sizer.frame(frame, inside, level)


class _Level:
    """The items directly inside one frame, or at the top."""

    def __init__(self, chains: Chains, sizer: Sizer, level: int, header: int = 0) -> None:
        self._chains = chains
        self._sizer = sizer
        self._level = level
        self._header = header
        self._rows: list[list[Item]] = [[] for _ in range(max(chains.rank.values()) + 1)]
        for item in chains.items:
            self._rows[chains.rank[item]].append(item)
        self._side_entries = self._choose_side_entries()
        self._pieces: dict[Item, Piece] = {}
        for item in chains.items:
            self._pieces[item] = self._piece_of(item)
        self._bounds = {item: self._bounds_of(item) for item in chains.items}
        self._across = self._pack()

    def across(self, item: Item) -> int:
        return self._across[self._chains.chain_of[item]]

    def _choose_side_entries(self) -> dict[tuple[Item, Ref], int]:
        """The wires that enter a box at its side, because nothing is in their way. The others come from before it."""
        chains = self._chains
        entries = {}
        for rank, row in enumerate(self._rows):
            taken = [((chains.chain_of[item].place, chains.chain_of[item].place), item) for item in row]
            for item in row:
                place = chains.chain_of[item].place
                refs = [
                    ref for ref in item.inputs if chains.may_enter_side(item, ref) and rank in chains.nets[ref].lanes
                ]
                lanes = {ref: chains.nets[ref].lanes[rank].place for ref in refs}
                for ref in sorted(lanes, key=lambda ref: abs(lanes[ref] - place)):
                    low, high = sorted((lanes[ref], place))
                    side = LEFT if lanes[ref] < place else RIGHT
                    # A frame is long enough for several.
                    others = [span for span, owner in taken if owner is not item or isinstance(item, Box)]
                    is_clear = not any(start < high and low < end for start, end in others)
                    if is_clear and self._sizer.is_open(item, side):
                        entries[item, ref] = side
                        taken.append(((low, high), item))
        return entries

    def _piece_of(self, item: Item) -> Piece:
        chains = self._chains
        rank = chains.rank[item]
        place = chains.chain_of[item].place
        beside = {ref: self._side_entries[item, ref] for ref in item.inputs if (item, ref) in self._side_entries}
        front = [ref for ref in item.inputs if ref not in beside]
        sources = {ref: self._source_place(chains.nets[ref], rank) - place for ref in front}
        targets = {ref: self._first_target(chains.nets[ref]).place - place for ref in item.outputs}
        entries = _numbered(sources, chains.main_input[item])
        exits = _numbered(targets, chains.main_output[item])
        if isinstance(item, Frame):
            sides = {ref: LEFT if number < 0 else RIGHT for ref, number in (entries | exits).items() if number}
            return _lay_out_frame(item, chains.main_output[item], sides | beside, beside, self._sizer, self._level)
        assert isinstance(item, Box)
        return self._sizer.box(item, entries, exits, beside)

    def _source_place(self, net: Net, rank: int) -> float:
        """Where a wire comes from, in the order of chains. Those out of one item keep their order, so none swap."""
        offset = 0 if rank - 1 in net.lanes else self._pieces[net.producer].exits[net.ref]
        return self._chains.carrier(net, rank).place + offset / (2 * abs(offset) + 1000)

    def _first_target(self, net: Net) -> Chain:
        if net.lanes:
            return next(iter(net.lanes.values()))
        return self._chains.chain_of[net.readers[0] if net.readers else net.producer]

    def _bounds_of(self, item: Item) -> Rect:
        """With its labels, and any wire that passes it to turn in."""
        piece = self._pieces[item]
        bounds = piece.scene.bounds()
        wires = [bounds.left, bounds.right, *piece.entries.values()]
        if isinstance(item, Box) and item.form == "joint":
            wires += [-JOINT_RADIUS - 6, JOINT_RADIUS + 6]
        return Rect(min(wires), bounds.top, max(wires), bounds.bottom)

    def _extents(self, chain: Chain) -> dict[int, tuple[int, int]]:
        """How far a chain reaches to each side, in each rank (an even key) and each gap (an odd one)."""
        extents = dict.fromkeys(range(2 * chain.first - 1, 2 * chain.last + 1), (0, 0))
        if self._goes_on(chain):
            extents[2 * chain.last + 1] = (0, 0)

        def widen(slot: int, places: Sequence[int]) -> None:
            reach = [*extents.get(slot, (0, 0)), *places]
            extents[slot] = (min(reach), max(reach))

        for item in chain.items:
            slot = 2 * self._chains.rank[item]
            piece = self._pieces[item]
            bounds = self._bounds[item]
            after = [label.rect.right for label in piece.scene.labels if label.rect.top > piece.length]
            widen(slot - 1, list(piece.entries.values()))
            widen(slot, [bounds.left - 4, bounds.right + 4])
            widen(slot + 1, [*piece.exits.values(), *after])
        return extents

    def _goes_on(self, chain: Chain) -> bool:
        """Whether a wire leaves a chain in the gap after its last rank."""
        nets = (net for net in self._chains.nets.values() if net.lanes.get(chain.last) is chain)
        return any(self._chains.rank[reader] > chain.last for net in nets for reader in net.readers)

    def _pack(self) -> dict[Chain, int]:
        """Put each chain as near to the spine as those before it allow."""
        across = {}
        reached: dict[int, dict[int, int]] = {LEFT: defaultdict(int), RIGHT: defaultdict(int)}
        for chain in self._chains.chains:
            extents = self._extents(chain)
            side = LEFT if chain.place < 0 else RIGHT
            distance = 0
            if chain.place:
                inwards = {slot: -low if side == RIGHT else high for slot, (low, high) in extents.items()}
                distance = _CHAIN_SPACING + max(reached[side][slot] + reach for slot, reach in inwards.items())
            across[chain] = side * distance
            for slot, (low, high) in extents.items():
                reached[LEFT][slot] = max(reached[LEFT][slot], -across[chain] - low)
                reached[RIGHT][slot] = max(reached[RIGHT][slot], across[chain] + high)
        for end in self._chains.border.beside:
            side = self._chains.border.sides[end]
            across[self._chains.chain_of[end]] = side * (max(reached[side].values()) + 2)
        return across

    def _last_rank(self, net: Net) -> int:
        """The last rank that a wire runs in."""
        rank = self._chains.rank
        ranks = [rank[item] if (item, net.ref) in self._side_entries else rank[item] - 1 for item in net.readers]
        return max(ranks)

    def _bars(self) -> list[dict[Net, Bar]]:
        """For the gap before each rank, the wires in it."""
        rank_of = self._chains.rank
        gaps: list[dict[Net, Bar]] = [{} for _ in self._rows]
        for net in self._chains.nets.values():
            if not net.readers:
                continue
            last = self._last_rank(net)
            targets = defaultdict(list)
            for item in net.readers:
                if (item, net.ref) not in self._side_entries:
                    targets[rank_of[item]].append(self.across(item) + self._pieces[item].entries[net.ref])
            source = self.across(net.producer) + self._pieces[net.producer].exits[net.ref]
            for rank in range(rank_of[net.producer] + 1, last + 2):
                lane = [self._across[net.lanes[rank]]] if rank <= last else []
                if lane or targets[rank]:
                    gaps[rank][net] = Bar(source, (*lane, *targets[rank]))
                    source = gaps[rank][net].targets[0]
        return gaps

    def piece(self) -> Piece:
        scene = Scene()
        gaps = self._bars()
        starts: dict[Item, int] = {}
        tracks: dict[tuple[Net, int], int] = {}
        end = labels_end = 0
        for rank, row in enumerate(self._rows):
            start = 0
            if rank:
                start = self._fill_gap(rank, gaps[rank], end, labels_end, tracks, scene)
            length = max((self._pieces[item].length for item in row), default=0)
            if self._sizer.is_sideways:  # a label may be wider than its box
                length += 2 * max([0, *(-self._bounds[item].top - 3 for item in row)])
            end = labels_end = start + length + (self._header if rank == 0 else 0)
            for item in row:
                slack = length - self._pieces[item].length
                is_source = not item.inputs and item not in self._chains.border.ends
                starts[item] = start + (slack if is_source else slack // 2)
                scene.add(self._pieces[item].scene, self.across(item), starts[item])
                labels_end = max(labels_end, starts[item] + self._bounds[item].bottom)
        piece = Piece(scene, end)
        for net in self._chains.nets.values():
            if net.readers:
                self._draw(net, gaps, starts, tracks, piece)
        return piece

    def _fill_gap(
        self,
        rank: int,
        bars: Mapping[Net, Bar],
        end: int,
        labels_end: int,
        tracks: dict[tuple[Net, int], int],
        scene: Scene,
    ) -> int:
        """Place the tracks before a rank, and say where the rank starts."""
        row = self._rows[rank]
        is_first = self._level > 0 and rank == 1
        is_last = self._level > 0 and all(isinstance(item, Box) and item.form == "end" for item in row)
        numbers = assign_tracks(list(bars.values()))
        along = max(end + _AFTER_BOX, labels_end + (3 if numbers else -2))
        if not is_first and not is_last:
            scene.breaks.append(max(end + _AFTER_BOX - 2, labels_end + 1))
        for net, bar in bars.items():
            tracks[net, rank] = along + _TRACK_SPACING * numbers.get(bar, 0)
        if numbers:
            along += _TRACK_SPACING * max(numbers.values()) + 4
        if any(isinstance(item, Box) and item.operands for item in row):
            along += 8
        if is_last:
            return max(along + 2, labels_end + 3)
        has_heads = any(isinstance(item, Box) for item in row)
        return along + (_BEFORE_BOX if has_heads else 4) - (3 if is_first and not numbers else 0)

    def _draw(
        self,
        net: Net,
        gaps: Sequence[Mapping[Net, Bar]],
        starts: Mapping[Item, int],
        tracks: Mapping[tuple[Net, int], int],
        piece: Piece,
    ) -> None:
        rank_of = self._chains.rank
        producer = self._pieces[net.producer]
        here = (self.across(net.producer) + producer.exits[net.ref], starts[net.producer] + producer.length)
        segments: list[tuple[Point, Point]] = []
        heads = set()
        for rank in range(rank_of[net.producer] + 1, max(rank_of[item] for item in net.readers) + 1):
            bar = gaps[rank][net]
            track = tracks[net, rank]
            segments.append((here, (bar.source, track)))
            for outwards in (LEFT, RIGHT):
                stops = sorted({bar.source, *bar.targets}, key=lambda across: outwards * across)
                stops = stops[stops.index(bar.source) :]
                segments += itertools.pairwise((across, track) for across in stops)
            here = (bar.targets[0], track)
            readers = [reader for reader in net.readers if rank_of[reader] == rank]
            ways = [
                (item, way) for item in readers for way in self._ways_in(item, net.ref, starts[item], track, here[0])
            ]
            for item, points in sorted(ways, key=lambda pair: pair[1][0][1]):
                if (item, net.ref) in self._side_entries:
                    segments.append((here, points[0]))
                    here = points[0]
                segments += itertools.pairwise(points)
                if isinstance(item, Box) and (item.form != "end" or self._level == 0):
                    heads.add(points[-1])
                    if letter := item.operands.get(net.ref):
                        entries = self._pieces[item].entries
                        is_rightmost = len(entries) > 1 and entries[net.ref] == max(entries.values())
                        piece.scene.labels.append(_operand_label(letter, points[-2], points[-1], is_rightmost))
        if net.producer in self._chains.border.beside:  # its lane is outside the frame, and drawn there
            lane = self.across(net.producer)
            segments = [(start, end) for start, end in segments if end[0] != lane]
            piece.taps[net.ref] = list(dict.fromkeys(start for start, _ in segments if start[0] == lane))
        draw_net(piece.scene, segments, heads)

    def _ways_in(self, item: Item, ref: Ref, start: int, track: int, lane: int) -> list[list[Point]]:
        """The last points of a wire, from its lane or its track to an item."""
        piece = self._pieces[item]
        axis = self.across(item)
        if ref in piece.taps:
            return [[(lane, start + along), (axis + across, start + along)] for across, along in piece.taps[ref]]
        offset = piece.entries[ref]
        if offset and isinstance(item, Box) and item.form == "joint":
            middle = start + JOINT_RADIUS
            rim = axis + (JOINT_RADIUS if offset > 0 else -JOINT_RADIUS)
            return [[(axis + offset, track), (axis + offset, middle), (rim, middle)]]
        return [[(axis + offset, track), (axis + offset, start)]]


def _numbered(places: Mapping[Ref, float], main: Ref | None) -> dict[Ref, int]:
    """Number wires outwards from the main one, in the order of the places that they come from or go to."""
    numbers = {main: 0} if main else {}
    others = sorted((ref for ref in places if ref != main), key=lambda ref: abs(places[ref]))
    numbers.update(zip((ref for ref in others if places[ref] < 0), itertools.count(-1, -1)))
    numbers.update(zip((ref for ref in others if places[ref] >= 0), itertools.count(1)))
    return numbers


def _operand_label(letter: str, before: Point, tip: Point, is_rightmost: bool) -> Label:
    """Beside the arrowhead, on the side away from the other operand's."""
    across, along = tip
    if before[1] == along:
        across += 7 if before[0] > across else -7
        return Label(Rect(across - 5, along + 4, across + 5, along + 14), Text(letter, NAME))
    across += 8 if is_rightmost else -8
    return Label(Rect(across - 5, along - 12, across + 5, along - 2), Text(letter, NAME))

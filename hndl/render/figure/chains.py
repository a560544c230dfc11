"""Give the items of one frame their ranks, and line them up in straight chains side by side. No sizes are needed.

A *rank* is a row of a figure that runs from top to bottom. A *chain* is a column of items along one path, or a lane
that holds only a wire. The *spine* is the chain that ends in the main output.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...graph import Ref
from .items import Box, Frame, Item

LEFT = -1
RIGHT = 1


@dataclass(eq=False)
class Chain:
    items: list[Item]
    first: int = 0
    last: int = 0
    """The ranks that it takes up, with its wire."""
    place: int = 0
    """Its order from left to right. The spine has 0."""


@dataclass(eq=False)
class Net:
    """A tensor's wire, from the item that makes it to all that read it."""

    ref: Ref
    producer: Item
    readers: list[Item] = field(default_factory=list)
    lanes: dict[int, Chain] = field(default_factory=dict)
    """For each rank that it passes, the chain that it runs in."""


@dataclass(frozen=True)
class Border:
    """The ends at which wires come into a frame and go out of it."""

    ends: Sequence[Item] = ()
    sides: Mapping[Item, int] = field(default_factory=dict)
    """For those that are not the main ones, the side on which the wire runs outside."""
    beside: Collection[Item] = ()
    """Those whose wire stays outside, and comes in through the frame's side wherever it is read."""


class Chains:
    """The ranks and chains of some items.

    Args:
        items: Each after those that it reads.
        last: The item that the spine ends in.
        border: The frame around them.
        input_side: Where side inputs such as masks should go, if either side will do.
    """

    def __init__(self, items: Sequence[Item], last: Item, border: Border, input_side: int) -> None:
        self.items = items
        self.border = border
        self._input_side = input_side
        self.nets = {ref: Net(ref, item) for item in items for ref in item.outputs}
        for item in items:
            for ref in item.inputs:
                self.nets[ref].readers.append(item)
        self.chains: list[Chain] = []
        self.chain_of: dict[Item, Chain] = {}
        self.main_input: dict[Item, Ref | None] = {}
        self.main_output: dict[Item, Ref | None] = {}
        for item in (last, *reversed(items)):
            if item not in self.chain_of:
                self._add_chain(item)
        self.rank = self._ranks(border.ends)
        for chain in self.chains:
            chain.first = self.rank[chain.items[0]]
            chain.last = self.rank[chain.items[-1]]
        for net in self.nets.values():
            self._add_lanes(net)
        self._order()

    def _add_chain(self, last: Item) -> None:
        chain = Chain([])
        self.chains.append(chain)
        item: Item | None = last
        output = next(iter(last.sources))
        while item and item not in self.chain_of:
            chain.items.append(item)
            self.chain_of[item] = chain
            self.main_output[item] = output
            output = self.main_input[item] = item.sources[output]
            item = self.nets[output].producer if output else None
            if item in self.border.beside:
                break
        chain.items.reverse()

    def _ranks(self, pinned: Sequence[Item]) -> dict[Item, int]:
        """As early as can be. But a chain that branches from nothing, such as a mask, waits until it is needed."""
        starts = {item for item in pinned if not item.inputs}
        rank: dict[Item, int] = {}
        for item in self.items:
            earliest = 1 if starts and item not in starts else 0
            rank[item] = max([earliest, *(rank[self.nets[ref].producer] + 1 for ref in item.inputs)])
        exits = [item for item in pinned if item.inputs]
        end = 1 + max(rank[item] for item in self.items if item not in exits)
        rank.update(dict.fromkeys(exits, end))
        for item in reversed(self.items):
            head = self.chain_of[item].items[0]
            readers = [reader for ref in item.outputs for reader in self.nets[ref].readers]
            is_loose = not head.inputs and item not in starts and not any(reader in exits for reader in readers)
            if is_loose and readers:
                rank[item] = min(rank[reader] for reader in readers) - 1
        return rank

    def may_enter_side(self, item: Item, ref: Ref) -> bool:
        if ref == self.main_input[item]:
            return False
        if isinstance(item, Frame):
            return ref not in item.carried
        return isinstance(item, Box) and item.form != "end"

    def _add_lanes(self, net: Net) -> None:
        """A wire runs on in its producer's chain until that has another item, and then moves to a lane of its own."""
        if not net.readers:
            return
        own = self.chain_of[net.producer]
        first = self.rank[net.producer] + 1
        passed = max(self.rank[reader] for reader in net.readers) - 1
        from_side = [self.rank[reader] for reader in net.readers if self.may_enter_side(reader, net.ref)]
        last = max([passed, *from_side])
        later = [self.rank[item] for item in own.items if self.rank[item] >= first]
        if net.ref != self.main_output[net.producer]:
            leaves = first
        elif later:
            leaves = later[0]
        else:
            leaves = last + 1
            own.last = max(own.last, last)
        net.lanes = dict.fromkeys(range(first, min(leaves, last + 1)), own)
        if leaves <= passed:
            lane = Chain([], leaves, last)
            self.chains.append(lane)
            net.lanes.update(dict.fromkeys(range(leaves, last + 1), lane))

    def carrier(self, net: Net, rank: int) -> Chain:
        """The chain from which a wire comes to a reader in this rank."""
        return net.lanes.get(rank - 1) or self.chain_of[net.producer]

    def _links(self) -> dict[Chain, list[tuple[Chain, int]]]:
        """For each chain, the others that a wire joins it to, each with the rank before which that happens."""
        links = defaultdict(list)
        for net in self.nets.values():
            ends = [(self.chain_of[reader], self.rank[reader]) for reader in net.readers]
            ends += [(lane, lane.first) for lane in dict.fromkeys(net.lanes.values()) if not lane.items]
            for chain, rank in ends:
                if (source := self.carrier(net, rank)) is not chain:
                    links[source].append((chain, rank))
                    links[chain].append((source, rank))
        return links

    def _order(self) -> None:
        """Outwards from the spine, short chains first, each on the side where it crosses the fewest."""
        links = self._links()
        numbers = {chain: number for number, chain in enumerate(self.chains)}
        outside = [self.chain_of[end] for end in self.border.beside]
        for index, (chain, end) in enumerate(zip(outside, self.border.beside)):
            chain.place = self.border.sides[end] * (len(self.chains) + index)
        placed = dict.fromkeys(outside)
        waiting = [(0, 0)]
        unreached = iter(self.chains)
        while len(placed) < len(self.chains):
            chain = self.chains[heapq.heappop(waiting)[1]] if waiting else next(unreached)
            if chain in placed:
                continue
            if chain is not self.chains[0]:
                near = (other for other in placed if other.first <= chain.last + 1 and chain.first <= other.last + 1)
                neighbours = [other for other in near if other not in outside]
                known = [(other, rank) for other, rank in links[chain] if other in placed]
                costs = {side: self._cost(chain, side, neighbours, known) for side in (RIGHT, LEFT)}
                chain.place = min(costs, key=costs.__getitem__) * len(placed)
            placed[chain] = None
            for other, _ in links[chain]:
                is_output = len(other.items) == 1 and not other.items[0].outputs  # it may go where there is room left
                heapq.heappush(waiting, (len(self.items) if is_output else other.last - other.first, numbers[other]))
        self.chains = [chain for chain in placed if chain not in outside]

    def _is_side_input(self, chain: Chain) -> bool:
        """Whether it is a bare input, such as a mask, or ends in a tensor that many read, such as a time embedding."""
        if not chain.items or chain.items[0].inputs or chain.items[0] in self.border.ends:
            return False
        return len(chain.items) == 1 or any(len(self.nets[ref].readers) > 1 for ref in chain.items[-1].outputs)

    def _cost(
        self,
        chain: Chain,
        side: int,
        neighbours: Sequence[Chain],
        links: Sequence[tuple[Chain, int]],
    ) -> float:
        """The wires that a chain would cross as the outermost on one side, and a little more for a poor look."""
        sides = self.border.sides
        cost = 0.0
        for target, rank in links:
            if side * target.place < -len(self.chains) + 1:
                cost += 1  # it comes in from the far side
            between = [other for other in neighbours if side * other.place > side * target.place]
            cost += sum(other.first < rank <= other.last for other in between)
        cost += 1.5 * sum(sides.get(item) == -side for item in chain.items)
        if side != (self._input_side if self._is_side_input(chain) else RIGHT):
            cost += 0.3
        if chain.items:
            beside = [other for other in neighbours if other.first <= chain.last and chain.first <= other.last]
            cost += 0.35 * sum(bool(other.items) and side * other.place > 0 for other in beside)
        return cost

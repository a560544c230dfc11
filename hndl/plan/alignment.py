"""Find which layer of an edited network is which layer of the earlier one.

Names decide first. Then the layers with state are aligned among themselves, so that no edit to the activations between
them can shift their weights. The other layers are aligned last, in the gaps.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..solver import Node
from .edit_path import Integers, Prices, cheapest_pairs, encode, pair_costs
from .network import Network
from .traits import is_named, is_numbered, named_scope, traits_of

# The fewest edits to the layers themselves win. Their surroundings only break ties.
_LAYERS_FIRST = Prices(
    gap=100 * 10**6,
    edit=90 * 10**6,
    consequence=5 * 10**6,
    context={"place": 6, "statement": 4, "line": 2, "consumers": 2, "input_shapes": 2, "producers": 2},
)
# Here the surroundings count as edits too, at about half a gap for a changed activation. What stands before a layer
# does not count, since it goes with the previous layer when that is added or removed.
_ALL_EDITS = Prices(
    gap=100,
    edit=100,
    consequence=5,
    context={"place": 60, "statement": 40, "line": 20, "consumers": 20, "input_shapes": 20},
)
_SECOND_OPINIONS = (_ALL_EDITS, replace(_ALL_EDITS, pair_late=True))
"""A match is in doubt unless each of these finds it too."""
_MOST_SURPLUS = 1024
"""How much longer one side of a gap may be than the other, before its surplus is set aside to bound the work."""


class Alignment:
    """`stateful` holds the identities of the operators that have parameters or buffers."""

    def __init__(self, old: Network, new: Network, stateful: Collection[str]) -> None:
        self._sides = _Sides(old, new, stateful)
        readings = [_Reading(self._sides, old.nodes, new.nodes)]
        # Lines that do not depend on each other can change places in the source, but not in the flow of data.
        flows = (_in_flow_order(old), _in_flow_order(new))
        if flows != (old.nodes, new.nodes):
            readings.append(_Reading(self._sides, *flows))
        least = min(reading.cost for reading in readings)
        self._best, *self._rivals = [reading for reading in readings if reading.cost == least]
        self._best.match(with_state=False)
        self.pairs = self._best.pairs
        """From the id of each old layer that stays to its new id."""

    def doubtful(self) -> set[str]:
        """The new ids of the layers with state for which another match would do about as well."""
        found = {new_id for gap in self._best.gaps for new_id in gap.doubtful()}
        for rival in self._rivals:
            found.update(self.pairs[old_id] for old_id in self._matched_by_place() if self._differ(rival, old_id))
        return found

    def moved(self) -> set[str]:
        """The new ids of the layers with state, named ones apart, whose position among such layers has changed."""
        old_ranks = self._sides.old_ranks
        new_ranks = self._sides.new_ranks
        pairs = ((old_id, self.pairs[old_id]) for old_id in self._matched_by_place())
        return {new_id for old_id, new_id in pairs if old_ranks[old_id] != new_ranks[new_id]}

    def _matched_by_place(self) -> set[str]:
        return (self.pairs.keys() & self._sides.old_ranks.keys()) - self._sides.named

    def _differ(self, rival: _Reading, old_id: str) -> bool:
        return rival.pairs.get(old_id) != self.pairs[old_id]


class _Sides:
    """What is known of the two networks before any order is chosen."""

    def __init__(self, old: Network, new: Network, stateful: Collection[str]) -> None:
        self.stateful = stateful
        self.old_ranks = _ranks(old, stateful)
        self.new_ranks = _ranks(new, stateful)
        self._old_table, self._new_table = encode(traits_of(old), traits_of(new))
        self._old_columns = {node.id: column for column, node in enumerate(old.nodes)}
        self._new_columns = {node.id: column for column, node in enumerate(new.nodes)}
        self.named = {node_id for node_id, _ in _chosen_names(old) & _chosen_names(new)}
        """The ids that the author gave to the same operator in both."""

    def tables(self, old_ids: Iterable[str], new_ids: Iterable[str]) -> tuple[Integers, Integers]:
        old_columns = [self._old_columns[node_id] for node_id in old_ids]
        new_columns = [self._new_columns[node_id] for node_id in new_ids]
        return self._old_table.take(old_columns, axis=1), self._new_table.take(new_columns, axis=1)


class _Gap:
    """The alignment of two runs of layers in which no name decides."""

    def __init__(self, sides: _Sides, old_ids: list[str], new_ids: list[str]) -> None:
        self._sides = sides
        self._old_ids = old_ids
        self._new_ids = new_ids
        self._shortened = _drop_surplus(old_ids, new_ids) or _drop_surplus(new_ids, old_ids)
        self.pairs = self._pairs(_LAYERS_FIRST)

    def doubtful(self) -> set[str]:
        if self._shortened:
            return set(self.pairs.values())
        opinions = [self._pairs(prices) for prices in _SECOND_OPINIONS]
        return {new_id for old_id, new_id in self.pairs.items() if any(o.get(old_id) != new_id for o in opinions)}

    def _pairs(self, prices: Prices) -> dict[str, str]:
        if len(self._old_ids) == len(self._new_ids) == 1:  # the usual gap, and both have the same operator
            return {self._old_ids[0]: self._new_ids[0]}
        positions = cheapest_pairs(*self._sides.tables(self._old_ids, self._new_ids), prices)
        return {self._old_ids[i]: self._new_ids[j] for i, j in positions}


class _Reading:
    """The alignment of the layers with state, when both networks are read in a given order."""

    def __init__(self, sides: _Sides, old: Sequence[Node], new: Sequence[Node]) -> None:
        self.sides = sides
        self.old = old
        self.new = new
        self.pairs = {node.id: node.id for node in old if node.id in sides.named and node.identity in sides.stateful}
        self.gaps: list[_Gap] = []
        """Those among the layers with state."""
        self.match(with_state=True)
        self.cost = self._cost()

    def match(self, with_state: bool) -> None:
        """Pair layers inside each block that has the same name in both networks, and then across the whole."""
        if not with_state:
            self.pairs.update({node_id: node_id for node_id in self.sides.named})
        old_scopes = _by_scope(self.old)
        new_scopes = _by_scope(self.new)
        for scope in old_scopes:
            if scope and scope in new_scopes:
                self._match_gaps(old_scopes[scope], new_scopes[scope], with_state)
        self._match_gaps(self.old, self.new, with_state)

    def _match_gaps(self, old: Sequence[Node], new: Sequence[Node], with_state: bool) -> None:
        taken = {self.pairs[node.id] for node in old if node.id in self.pairs}
        for old_gap, new_gap in _between_pairs(old, new, self.pairs):
            old_free = [node for node in old_gap if node.id not in self.pairs]
            new_free = [node for node in new_gap if node.id not in taken]
            shared = {node.identity for node in old_free} & {node.identity for node in new_free}
            wanted = {identity for identity in shared if (identity in self.sides.stateful) == with_state}
            if wanted:
                old_ids = [node.id for node in old_free if node.identity in wanted]
                new_ids = [node.id for node in new_free if node.identity in wanted]
                gap = _Gap(self.sides, old_ids, new_ids)
                self.pairs.update(gap.pairs)
                if with_state:
                    self.gaps.append(gap)

    def _cost(self) -> int:
        """The cost of the edits to the layers with state, less a constant: each pair saves two gaps."""
        costs = pair_costs(*self.sides.tables(self.pairs, self.pairs.values()), _LAYERS_FIRST)
        return int((costs - 2 * _LAYERS_FIRST.gap).sum())


def _drop_surplus(longer: list[str], shorter: list[str]) -> bool:
    """Take layers out of the middle of `longer`, as when a loop's count has grown by thousands."""
    surplus = len(longer) - len(shorter) - _MOST_SURPLUS
    if surplus <= 0:
        return False
    start = len(shorter) + _MOST_SURPLUS // 2
    del longer[start : start + surplus]
    return True


def _chosen_names(network: Network) -> set[tuple[str, str]]:
    """The id and the operator of each node whose id has no automatic number."""
    return {
        (node.id, node.identity)
        for index, node in enumerate(network.nodes)
        if is_named(node, index) and not any(map(is_numbered, node.groups))
    }


def _by_scope(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    scopes = defaultdict(list)
    for node in nodes:
        scopes[named_scope(node)].append(node)
    return scopes


def _ranks(network: Network, stateful: Collection[str]) -> dict[str, int]:
    with_state = (node.id for node in network.nodes if node.identity in stateful)
    return {node_id: rank for rank, node_id in enumerate(with_state)}


def _in_flow_order(network: Network) -> tuple[Node, ...]:
    """The nodes as a depth-first walk from the outputs finishes them. It depends on the wiring alone."""
    by_id = {node.id: node for node in network.nodes}
    outputs = sorted(network.outputs, key=lambda port: port.name)
    roots = [port.ref.node for port in outputs if port.ref and port.ref.node]
    waiting = [*reversed(by_id), *reversed(roots)]  # a node that no output depends on comes last
    finished: dict[str, Node] = {}
    while waiting:
        node = by_id[waiting[-1]]
        producers = [ref.node for ref in node.inputs.values() if ref and ref.node and ref.node not in finished]
        if producers:
            waiting.extend(reversed(producers))
        else:
            finished.setdefault(waiting.pop(), node)
    return tuple(finished.values())


def _between_pairs(
    old: Sequence[Node], new: Sequence[Node], pairs: Mapping[str, str]
) -> Iterator[tuple[Sequence[Node], Sequence[Node]]]:
    """The stretches of both sides between the layers that are paired already and have kept their order."""
    positions = {node.id: position for position, node in enumerate(new)}
    paired = [(i, positions[pairs[node.id]]) for i, node in enumerate(old) if pairs.get(node.id) in positions]
    old_start = new_start = 0
    for old_stop, new_stop in (*_longest_rising(paired), (len(old), len(new))):
        yield old[old_start:old_stop], new[new_start:new_stop]
        old_start = old_stop + 1
        new_start = new_stop + 1


def _longest_rising(points: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence whose second values rise, by patience sorting."""
    tops: list[tuple[int, int]] = []
    earlier: dict[tuple[int, int], tuple[int, int] | None] = {}
    for point in points:
        pile = bisect.bisect(tops, point[1], key=lambda top: top[1])
        earlier[point] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [point]
    chain = []
    last = tops[-1] if tops else None
    while last is not None:
        chain.append(last)
        last = earlier[last]
    return chain[::-1]

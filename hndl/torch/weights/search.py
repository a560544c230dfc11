"""Find the best ways to pair the model's layers with the source's, and note where equally good ways disagree.

The model's layers are taken in their order of use. Each partial pairing is extended by every source layer that fits
and that the evidence allows. Sets of layers are integers, as in `structure.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .structure import Tree, members, set_of

_BEAM = 48
NOTHING = -1
"""What a model's layer is paired with if it has no counterpart."""


@dataclass(frozen=True)
class Options:
    """What one layer of the model may be paired with."""

    fitting: Mapping[int, int]
    """The source's layers that fit, each with the number of signs that it is the one."""
    alike: Sequence[int] = ()
    """Those of the same kind but of another size. One may hold its place, though nothing can be loaded from it."""
    pinned: int | None = None
    """The one that a name has settled on."""
    seam: int = 0
    """How much speaks against a block of the source starting at this layer."""


@dataclass(frozen=True)
class Evidence:
    """What is known of the order of the source's layers."""

    before: Sequence[int]
    """For each layer, those that come before it."""
    is_complete: bool = False
    """Whether any other two are known to be parallel, as they are after a forward pass."""
    is_nested: bool = False
    """Whether each module's layers are taken to run in one stretch."""


class Cost(NamedTuple):
    """Pairings are compared by these, in this order."""

    unfilled: int = 0
    cut: int = 0
    """Source layers that are left out of a repeated block of which others are taken."""
    skipped: int = 0
    """Source layers that are left out, but come before one that is taken."""
    holes: int = 0
    """Those of them that are in a block with a lower number. So a shallower model takes the first blocks."""
    loose: int = 0
    """Source layers that are left out while a sibling is taken."""
    seams: int = 0
    """The sum of `Options.seam` where the source's blocks start. Names alone may not tell whose a norm is."""
    fewer_signs: int = 0
    unpaired: int = 0


class Pairing(NamedTuple):
    cost: Cost = Cost()
    sources: tuple[int, ...] = ()
    """For each of the model's layers so far, the source's."""
    rivals: frozenset[tuple[int, int]] = frozenset()
    """The other pairs of layers, from pairings that are just as good."""
    taken: int = 0
    last: int = NOTHING
    closed: int = 0
    blocks: int = 0
    passed: int = 0
    numbered_before: int = 0
    siblings: int = 0


class Search:
    def __init__(
        self,
        options: Sequence[Options],
        upstream: Sequence[int],
        tree: Tree,
        evidence: Evidence,
        numbered: Sequence[int],
        counted: int,
    ) -> None:
        """`upstream` is the model's wiring. `counted` are the source's layers that it costs something to leave out."""
        self.options = options
        self.tree = tree
        self.evidence = evidence
        self.numbered = numbered
        self.counted = counted & ~set_of(each.pinned for each in options if each.pinned is not None)
        self.beside = [~before & ((1 << position) - 1) for position, before in enumerate(upstream)]
        """For each of the model's layers, the earlier ones that do not feed it."""
        self.later = [0] * len(tree.layers)
        for index, before in enumerate(evidence.before):
            for other in members(before):
                self.later[other] |= 1 << index
        self.twins = self._twins()

    def _twins(self) -> list[int]:
        """For each of the source's layers, those that nothing tells it from. Only one order of them is tried."""
        signs: list[list[tuple[int, int]]] = [[] for _ in self.later]
        for position, options in enumerate(self.options):
            for source, number in options.fitting.items():
                signs[source].append((position, number))
        groups: dict[object, int] = {}
        traits = []
        for source, later in enumerate(self.later):
            place = (self.evidence.before[source], later, self.numbered[source], self.tree.siblings(source))
            traits.append((place, tuple(signs[source]) or source))
            groups[traits[-1]] = groups.get(traits[-1], 0) | 1 << source
        return [groups[trait] for trait in traits]

    def best(self) -> Pairing:
        """Most sources line up with the model layer for layer, and a search that skips nothing finds that quickly."""
        found = self._search(lenient=False)
        if found is None or found.cost.cut or found.cost.skipped or found.cost.holes:
            found = self._search(lenient=True)
        assert found
        pairs = [*found.rivals, *enumerate(found.sources)]
        twins = {(place, twin) for place, source in pairs if source != NOTHING for twin in members(self.twins[source])}
        return found._replace(rivals=found.rivals | (twins - set(enumerate(found.sources))))

    def _search(self, *, lenient: bool) -> Pairing | None:
        beam = [Pairing()]
        has_overflowed = False
        for position in range(len(self.options)):
            slack = None if lenient else self._slack(position)
            extended = [longer for pairing in beam for longer in self._extensions(pairing, position, slack)]
            if not extended:
                return None
            beam = _promising(self._merged(_promising(extended, 4 * _BEAM), position), _BEAM)
            lowest = min(pairing.cost for pairing in beam)
            is_full = sum(pairing.cost == lowest for pairing in beam) >= _BEAM
            has_overflowed |= is_full or sum(pairing.cost == lowest for pairing in extended) > 4 * _BEAM
        best = min(beam)
        ties = [pairing for pairing in beam if pairing.cost == best.cost]
        rivals = _disagreements(best, ties)
        if has_overflowed:  # pairings as good as the best were dropped, so nothing is ruled out
            rivals |= {(position, source) for position, each in enumerate(self.options) for source in each.fitting}
        return best._replace(rivals=frozenset(rivals))

    def _slack(self, position: int) -> int:
        """Numbers do not order parallel layers, so those that are still to come may take what is skipped now."""
        if self.evidence.is_complete:
            return 0
        so_far = (2 << position) - 1
        return sum(bool(beside & so_far) for beside in self.beside[position + 1 :])

    def _extensions(self, pairing: Pairing, position: int, slack: int | None) -> Iterator[Pairing]:
        options = self.options[position]
        if options.pinned is not None:
            yield self._extended(pairing, options.pinned)
            return
        feeding = pairing.taken & ~_image(pairing, self.beside[position])
        for source, signs in options.fitting.items():
            if self._is_allowed(pairing, source, feeding) and (slack is None or self._skips(pairing, source) <= slack):
                yield self._extended(pairing, source, signs=signs)
        if slack is not None and options.fitting:
            return
        for source in options.alike:
            if self._is_allowed(pairing, source, feeding) and self._skips(pairing, source) <= pairing.cost.skipped:
                yield self._extended(pairing, source, unfilled=1)
        cost = pairing.cost._replace(unfilled=pairing.cost.unfilled + 1, unpaired=pairing.cost.unpaired + 1)
        yield pairing._replace(cost=cost, sources=(*pairing.sources, NOTHING))

    def _is_allowed(self, pairing: Pairing, source: int, feeding: int) -> bool:
        """`feeding` are the counterparts of the layers that feed the model's."""
        if (pairing.taken | pairing.closed) >> source & 1:
            return False
        if self.twins[source] & ~pairing.taken & ((1 << source) - 1):
            return False
        if self.evidence.is_complete:
            return self.evidence.before[source] & pairing.taken == feeding and not self.later[source] & pairing.taken
        return not self.later[source] & feeding

    def _skips(self, pairing: Pairing, source: int) -> int:
        passed = pairing.passed | self.evidence.before[source]
        return (passed & self.counted & ~pairing.taken & ~(1 << source)).bit_count()

    def _extended(self, pairing: Pairing, source: int, *, signs: int = 0, unfilled: int = 0) -> Pairing:
        taken = pairing.taken | 1 << source
        blocks = pairing.blocks | self.tree.blocks[source]
        passed = pairing.passed | self.evidence.before[source]
        numbered_before = pairing.numbered_before | self.numbered[source]
        siblings = pairing.siblings | self.tree.siblings(source)
        left = self.counted & ~taken
        starts_block = self.evidence.is_nested and blocks != pairing.blocks
        seam = self.options[len(pairing.sources)].seam if starts_block else 0
        cost = Cost(
            unfilled=pairing.cost.unfilled + unfilled,
            cut=(blocks & left).bit_count(),
            skipped=(passed & left).bit_count(),
            holes=(numbered_before & passed & left & self.tree.in_blocks).bit_count(),
            loose=(siblings & left).bit_count(),
            seams=pairing.cost.seams + seam,
            fewer_signs=pairing.cost.fewer_signs - signs,
            unpaired=pairing.cost.unpaired,
        )
        closed = pairing.closed
        if self.evidence.is_nested and pairing.last != NOTHING:
            closed |= self.tree.left_behind(pairing.last, source)
        return pairing._replace(
            cost=cost,
            sources=(*pairing.sources, source),
            taken=taken,
            last=source if self.evidence.is_nested else NOTHING,
            closed=closed,
            blocks=blocks,
            passed=passed,
            numbered_before=numbered_before,
            siblings=siblings,
        )

    def _merged(self, pairings: Sequence[Pairing], position: int) -> list[Pairing]:
        """Keep one of the pairings that can go on in the same ways. Or a tie in each block would double them."""
        if len(pairings) == 1:
            return list(pairings)
        so_far = (2 << position) - 1
        branches = {beside & so_far for beside in self.beside[position + 1 :]}
        groups: dict[object, list[Pairing]] = {}
        for pairing in pairings:
            outlook = (pairing.taken, pairing.last, pairing.closed, *(_image(pairing, each) for each in branches))
            groups.setdefault(outlook, []).append(pairing)
        merged = []
        for group in groups.values():
            best = min(group)
            ties = [pairing for pairing in group if pairing.cost == best.cost]
            merged.append(best._replace(rivals=frozenset(_disagreements(best, ties))) if len(ties) > 1 else best)
        return merged


def _image(pairing: Pairing, targets: int) -> int:
    """The source's layers that these of the model are paired with."""
    image = 0
    for position in members(targets):
        if pairing.sources[position] != NOTHING:
            image |= 1 << pairing.sources[position]
    return image


def _promising(pairings: list[Pairing], number: int) -> list[Pairing]:
    """The best so far, and those that have left out least on both sides. One that skips ahead runs out only later."""
    if len(pairings) <= number:
        return pairings
    by_cost = sorted(pairings, key=lambda pairing: pairing.cost)
    by_left_out = sorted(by_cost, key=lambda pairing: pairing.cost.unfilled + pairing.cost.skipped + pairing.cost.cut)
    return list({pairing.sources: pairing for pairing in by_cost[:number] + by_left_out[:number]}.values())


def _disagreements(best: Pairing, ties: Sequence[Pairing]) -> set[tuple[int, int]]:
    pairs = set(best.rivals)
    for other in ties:
        pairs |= other.rivals
        for position, (source, rival) in enumerate(zip(best.sources, other.sources)):
            if source != rival:
                pairs |= {(position, source), (position, rival)}
    return pairs

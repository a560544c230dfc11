"""Choose what to believe about the order of the source's layers, and search with that."""

from __future__ import annotations

from collections.abc import Sequence

from .candidates import Candidates
from .search import NOTHING, Evidence, Options, Pairing, Search
from .structure import set_of


def best_pairing(candidates: Candidates) -> Pairing:
    positions = filter(candidates.has_one_choice, range(len(candidates.targets)))
    numbered = candidates.tree.numbered_order({candidates.fitting[position][0]: position for position in positions})
    options = candidates.options(with_marks=True)

    def search(evidence: Evidence, options: Sequence[Options]) -> Pairing:
        return Search(options, candidates.upstream, candidates.tree, evidence, numbered, candidates.counted).best()

    if candidates.has_run:
        wiring = Evidence(candidates.source_upstream, is_complete=True)
        best = search(wiring, options)
        is_passed_over = any(each.fitting and index == NOTHING for index, each in zip(best.sources, options))
        if not best.cost.skipped and not is_passed_over:
            return best
        # A layer that is put in or taken out moves the marks to its neighbours, so they prove nothing.
        return search(wiring, candidates.options(with_marks=False))

    # A state dict's names are believed only as far as the shapes bear them out.
    best = search(Evidence(numbered, is_nested=True), options)
    if _could_fill_all(best, options):
        in_turns = search(Evidence(candidates.tree.order_within_families(numbered)), options)
        best = min(best, in_turns, key=lambda pairing: pairing.cost.unfilled)
    if _could_fill_all(best, options):
        return _by_shape_alone(candidates, options)
    return best


def _could_fill_all(pairing: Pairing, options: Sequence[Options]) -> bool:
    """Whether some layers are left unfilled, though each has one left over in the source that fits it."""
    loaded = {index for index, each in zip(pairing.sources, options) if index in each.fitting}
    waiting = [each for index, each in zip(pairing.sources, options) if each.fitting and index not in each.fitting]
    for each in waiting:
        spare = next((index for index in each.fitting if index not in loaded), None)
        if spare is None:
            return False
        loaded.add(spare)
    return bool(waiting)


def _by_shape_alone(candidates: Candidates, options: Sequence[Options]) -> Pairing:
    sources = []
    rivals = set()
    for position, each in enumerate(options):
        if each.pinned is not None:
            sources.append(each.pinned)
        elif candidates.has_one_choice(position):
            sources.append(candidates.fitting[position][0])
        else:
            sources.append(NOTHING)
            rivals |= {(position, index) for index in each.fitting}
    taken = set_of(index for index in sources if index != NOTHING)
    return Pairing(sources=tuple(sources), rivals=frozenset(rivals), taken=taken)

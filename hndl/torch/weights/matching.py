"""Decide which of the source's layers each of the model's takes from, and say why where it takes from none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...shapes import format_shape
from .candidates import Candidates
from .doubts import doubts
from .evidence import best_pairing
from .joins import crossed
from .layers import Layer
from .leftovers import lacking
from .search import NOTHING
from .structure import members


@dataclass
class Matching:
    pairs: dict[Layer, tuple[Layer, str]] = field(default_factory=dict)
    """For a layer of the model: the source's, and the rule that chose it."""
    unfilled: dict[Layer, str] = field(default_factory=dict)
    """The model's other layers, each with the reason."""
    doubts: dict[Layer, list[Layer]] = field(default_factory=dict)
    """Those of `unfilled` that may have a counterpart, with the candidates."""
    excused: set[Layer] = field(default_factory=set)
    """Those of `unfilled` that the caller asked to leave alone."""
    feeding: set[Layer] = field(default_factory=set)
    """Those of `unfilled` whose results reach a layer that is filled."""
    crossed: set[Layer] = field(default_factory=set)
    """Those of `unfilled` whose counterpart reads a concatenation in another order."""
    reordered: list[Layer] = field(default_factory=list)
    """Those of `pairs` that have a name in common with a layer that the source uses in another place."""
    lacking: list[Layer] = field(default_factory=list)
    """The source's layers that belong among those that are taken, but that the model has no place for."""


def match(candidates: Candidates) -> Matching:
    targets = candidates.targets
    best = best_pairing(candidates)
    paired = [{index} for index in best.sources]
    for position, index in best.rivals:
        paired[position].add(index)
    possible = [sorted(indices) for indices in paired]
    uncertain = doubts(candidates, best, possible)

    matching = Matching(lacking=lacking(candidates, best))
    chosen = {}
    feeding = 0
    for position, (target, index) in enumerate(zip(targets, best.sources)):
        if position in uncertain:
            matching.doubts[target] = uncertain[position].layers
            matching.unfilled[target] = uncertain[position].reason
        elif index in candidates.fitting[position]:
            matching.pairs[target] = (candidates.sources[index], _rule(candidates, position))
            chosen[position] = index
            feeding |= candidates.upstream[position]
        else:
            matching.unfilled[target] = _why_unfilled(candidates, position, possible[position])
    for position in crossed(targets, candidates.sources, chosen):
        if position not in candidates.given:
            source, _ = matching.pairs.pop(targets[position])
            matching.unfilled[targets[position]] = f"{source.label} reads the parts of a concatenation in another order"
            matching.crossed.add(targets[position])
    matching.excused = {targets[position] for position in candidates.excused}
    matching.feeding = {targets[position] for position in members(feeding) if position not in chosen}
    matching.reordered = [targets[position] for position in _reordered(candidates, chosen)]
    return matching


def _rule(candidates: Candidates, position: int) -> str:
    if position in candidates.given:
        return "names="
    if position in candidates.pinned:
        return "name"
    if candidates.has_run:
        return "order of use"
    return "shape" if candidates.has_one_choice(position) else "numbering"


def _reordered(candidates: Candidates, chosen: Mapping[int, int]) -> list[int]:
    def feeds_in_the_source(position: int, earlier: int) -> bool:
        return earlier in chosen and bool(candidates.source_upstream[chosen[earlier]] >> chosen[position] & 1)

    named = [position for position in chosen if position in candidates.pinned and position not in candidates.given]
    return [
        position
        for position in named
        if any(feeds_in_the_source(position, earlier) for earlier in members(candidates.upstream[position]))
    ]


def _why_unfilled(candidates: Candidates, position: int, possible: Sequence[int]) -> str:
    target = candidates.targets[position]
    shape = format_shape(target.shape)
    if position in candidates.excused:
        return "names= leaves it as it is"
    counterparts = list(candidates.given.get(position, ())) or [index for index in possible if index != NOTHING]
    if len(counterparts) == 1:
        source = candidates.sources[counterparts[0]]
        if source.shape == target.shape:
            return f"{source.label} is another kind of layer"
        return f"it is {shape}, but {source.label} is {format_shape(source.shape)}"
    if not candidates.fitting[position]:
        return f"the source has no such layer of {shape}"
    if not target.uses:
        return "the source has no layer of its name, and its order of use is not known"
    return f"the source has no layer of {shape} in its place"

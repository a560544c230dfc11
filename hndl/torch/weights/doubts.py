"""Pairs that the search found best, but that are still not certain enough to load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from ...text import listing
from .candidates import Candidates
from .layers import Layer
from .search import Pairing


class Doubt(NamedTuple):
    position: int
    layers: list[Layer]
    """The source's layers that the model's may belong with."""
    reason: str


def doubts(candidates: Candidates, best: Pairing, possible: Sequence[Sequence[int]]) -> dict[int, Doubt]:
    """`possible` has, for each of the model's layers, all that it is paired with in a pairing as good as the best."""
    found = {doubt.position: doubt for doubt in _ties(candidates, possible)}
    chosen = {
        position: index
        for position, index in enumerate(best.sources)
        if index in candidates.fitting[position] and position not in found and position not in candidates.pinned
    }
    later = [*_strays(candidates, chosen, best), *(() if candidates.has_run else _shifts(candidates, chosen, best))]
    return dict(sorted((found | {doubt.position: doubt for doubt in later}).items()))


def _ties(candidates: Candidates, possible: Sequence[Sequence[int]]) -> Iterator[Doubt]:
    for position, indices in enumerate(possible):
        layers = [candidates.sources[index] for index in indices if index in candidates.fitting[position]]
        if not layers:
            continue
        if len(layers) < len(indices) or not all(_same_values(layers[0], other) for other in layers[1:]):
            yield _among(position, layers)
        elif layers[0].doubt and position not in candidates.given:
            yield Doubt(position, layers, f"{layers[0].name} {layers[0].doubt}")


def _among(position: int, layers: list[Layer]) -> Doubt:
    if len(layers) == 1:
        return Doubt(position, layers, f"{layers[0].label} fits, but it fits another layer equally")
    return Doubt(position, layers, f"{listing([layer.label for layer in layers], most=4)} fit equally")


def _same_values(first: Layer, second: Layer) -> bool:
    """A state dict lists a shared module under each of its names, and then it does not matter which is taken."""
    is_laid_out_alike = first.role == second.role and first.transposed == second.transposed
    if not is_laid_out_alike or first.entries.keys() != second.entries.keys():
        return False
    return all(torch.equal(entry.tensor, second.entries[purpose].tensor) for purpose, entry in first.entries.items())


def _strays(candidates: Candidates, chosen: Mapping[int, int], best: Pairing) -> Iterator[Doubt]:
    """A new head may fit the start of the source's own head by chance, and no later layer would show that."""
    followed = 0
    for position, index in enumerate(best.sources):
        if index in candidates.fitting[position]:
            followed |= candidates.upstream[position]
    for position, index in chosen.items():
        is_last = candidates.upstream[position] and not followed >> position & 1
        has_sign = candidates.shared_marks(position, index) or candidates.shared_words(position, index)
        if not is_last or has_sign or position in candidates.given:
            continue
        module = candidates.tree.paths[index][:-1]
        others = candidates.tree.modules[module] & candidates.counted & ~(1 << index)
        if others and not others & best.taken:
            layer = candidates.sources[index]
            owner = ".".join(module) or "the source"
            yield Doubt(position, [layer], f"{layer.label} fits, but nothing else of {owner} does")


def _shifts(candidates: Candidates, chosen: Mapping[int, int], best: Pairing) -> Iterator[Doubt]:
    """If the model has three convolutions and two norms, numbers cannot say which of three norms it lacks."""
    begun = [series for series in candidates.tree.series if not series.is_repeated and series.layers & best.taken]
    left = [len([item for item in series.items if not item & best.taken]) for series in begun]
    for series, number in zip(begun, left):
        beside = [other for each, other in zip(begun, left) if each.parent[:-1] == series.parent[:-1]]
        if number == min(beside):
            continue
        for position, index in chosen.items():
            indices = [each for each in candidates.fitting[position] if series.layers >> each & 1]
            if index in indices and any(not best.taken >> each & 1 for each in indices):
                yield _among(position, [candidates.sources[each] for each in indices])

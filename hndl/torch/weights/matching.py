"""Decide which of the source's layers each of the model's takes from, and say why where it takes from none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from ...shapes import format_shape
from ...text import listing
from .layers import BARE, BATCH_NORM, NORM, Layer, fits, is_alike, squeezed
from .naming import Names, given_sources, left_alone, namesakes
from .search import NOTHING, Evidence, Options, Pairing, Search
from .structure import Tree, members, set_of, upstream
from .words import telling_words

GIVEN = "names="
NAME = "name"
SHAPE = "shape"
USE = "order of use"
NUMBERING = "numbering"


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
    lacking: list[Layer] = field(default_factory=list)
    """The source's layers that belong among those that are taken, but that the model has no place for."""


class Matcher:
    """`targets` are the model's layers in their order of use. `has_run` says whether the source's have uses too."""

    def __init__(self, targets: Sequence[Layer], sources: Sequence[Layer], names: Names, *, has_run: bool) -> None:
        self.targets = targets
        self.sources = sources
        self.has_run = has_run
        self.tree = Tree(sources)
        self.upstream = upstream(targets)
        self.given = given_sources(names, targets, sources)
        self.excused = left_alone(names, targets, self.given)
        self.reserved = frozenset().union(*self.given.values())
        self.counted = set_of(
            index for index, layer in enumerate(sources) if not layer.is_computed and (layer.uses or not has_run)
        )
        self.our_words = [telling_words(layer.name) for layer in targets]
        self.their_words = [telling_words(layer.name) for layer in sources]

        by_size: dict[tuple[int, ...], list[int]] = {}
        for index, layer in enumerate(sources):
            by_size.setdefault(squeezed(layer.shape), []).append(index)
        self.fitting = [
            [index for index in by_size.get(squeezed(target.shape), []) if self._may_take(position, index)]
            for position, target in enumerate(targets)
        ]
        self.wanted = Counter(index for indices in self.fitting for index in indices)
        self.pinned = dict(self._pins())

    def _may_take(self, position: int, index: int) -> bool:
        return self._is_permitted(position, index) and fits(self.targets[position], self.sources[index])

    def _is_permitted(self, position: int, index: int) -> bool:
        return index in self.given[position] if position in self.given else index not in self.reserved

    def _is_only_choice(self, position: int) -> bool:
        return len(self.fitting[position]) == 1 and self.wanted[self.fitting[position][0]] == 1

    def _pins(self) -> Iterator[tuple[int, int]]:
        for position, index in namesakes(self.targets, self.sources).items():
            if index in self.fitting[position]:
                yield position, index
        for position, allowed in self.given.items():
            is_one_layer = len({self.sources[index].name for index in allowed}) == 1
            if len(self.fitting[position]) == 1 and (is_one_layer or self._is_only_choice(position)):
                yield position, self.fitting[position][0]

    def _options(self, position: int, free: Sequence[int]) -> Options:
        target = self.targets[position]
        if position in self.pinned:
            return Options({}, pinned=self.pinned[position])
        if not target.uses:  # nothing says where it belongs
            return Options({})
        available = set(free)
        fitting = {index: self._signs(position, index) for index in self.fitting[position] if index in available}
        alike = [
            index
            for index in free
            if index not in fitting
            and self.sources[index].kind == target.kind
            and self.sources[index].main.tensor.dim() == target.main.tensor.dim()
            and is_alike(target, self.sources[index])
        ]
        return Options(fitting, alike, seam=self._seam(position))

    def _seam(self, position: int) -> int:
        """A block seldom starts inside a residual branch, or inside one of the model's nodes."""
        target = self.targets[position]
        seam = max(target.uses[0].alive - 1, 0)
        node = target.name.partition(".")[0]
        if position and self.targets[position - 1].name.partition(".")[0] == node:
            seam += 1
        return seam

    def _signs(self, position: int, index: int) -> int:
        """How many things two layers have in common that a parallel layer might not."""
        target = self.targets[position]
        source = self.sources[index]
        signs = len(self.our_words[position] & self.their_words[index])
        if target.role and target.role == source.role:
            signs += 1
        if target.uses and source.uses:
            ours = target.uses[0]
            theirs = source.uses[0]
            signs += len(ours.marks & theirs.marks) + len(_settings(ours.settings) & _settings(theirs.settings))
        return signs

    def _best(self) -> Pairing:
        """A state dict's names are believed only as far as the shapes bear them out."""
        taken = set(self.pinned.values())
        usable = [index for index, layer in enumerate(self.sources) if layer.uses or not self.has_run]
        free = [index for index in usable if index not in taken]
        options = [self._options(position, free) for position in range(len(self.targets))]
        anchors = {indices[0]: place for place, indices in enumerate(self.fitting) if self._is_only_choice(place)}
        numbered = self.tree.numbered_order(anchors)

        def search(evidence: Evidence) -> Pairing:
            return Search(options, self.upstream, self.tree, evidence, numbered, self.counted).best()

        if self.has_run:
            return search(Evidence(upstream(self.sources), is_complete=True))
        best = search(Evidence(numbered, is_nested=True))
        if self._could_fill_more(best, options):
            in_turns = search(Evidence(self.tree.order_within_families(numbered)))
            best = min(best, in_turns, key=lambda pairing: pairing.cost.unfilled)
        if self._could_fill_more(best, options):
            # The numbers contradict the shapes, so they prove nothing about the layers that have one shape.
            rivals = {
                (position, index)
                for position, each in enumerate(options)
                if not self._is_only_choice(position)
                for index in (*each.fitting, NOTHING)
            }
            only = [self.fitting[place][0] if self._is_only_choice(place) else NOTHING for place in range(len(options))]
            sources = tuple(self.pinned.get(position, index) for position, index in enumerate(only))
            taken_now = set_of(index for index in sources if index != NOTHING)
            return Pairing(sources=sources, rivals=frozenset(rivals), taken=taken_now)
        return best

    def _could_fill_more(self, pairing: Pairing, options: Sequence[Options]) -> bool:
        """Whether every layer that is left unfilled has one left over in the source that fits it."""
        loaded = {index for index, each in zip(pairing.sources, options) if index in each.fitting}
        waiting = [each for index, each in zip(pairing.sources, options) if each.fitting and index not in each.fitting]
        for each in waiting:
            spare = next((index for index in each.fitting if index not in loaded), None)
            if spare is None:
                return False
            loaded.add(spare)
        return bool(waiting)

    def match(self) -> Matching:
        best = self._best()
        rivals: dict[int, set[int]] = {}
        for position, index in best.rivals:
            rivals.setdefault(position, set()).add(index)

        matching = Matching(excused={self.targets[position] for position in self.excused})
        chosen = {}
        for position, (target, index) in enumerate(zip(self.targets, best.sources)):
            possible = sorted({index} | rivals.get(position, set()))
            candidates = [self.sources[each] for each in possible if each in self.fitting[position]]
            if not candidates:
                matching.unfilled[target] = self._why_unfilled(position, possible)
            elif len(candidates) < len(possible) or not all(_same_values(candidates[0], each) for each in candidates):
                matching.doubts[target] = candidates
                matching.unfilled[target] = _may_be([candidate.label for candidate in candidates])
            elif candidates[0].doubt and position not in self.given:
                matching.doubts[target] = candidates
                matching.unfilled[target] = f"{candidates[0].name} {candidates[0].doubt}"
            else:
                chosen[position] = index

        self._doubt_strays(chosen, matching)
        for position, index in chosen.items():
            matching.pairs[self.targets[position]] = (self.sources[index], self._rule(position))
        fed = self._upstream_of(chosen)
        matching.feeding = {self.targets[position] for position in members(fed) if position not in chosen}
        matching.lacking = [self.sources[index] for index in members(self._lacking(best))]
        return matching

    def _upstream_of(self, chosen: dict[int, int]) -> int:
        feeding = 0
        for position in chosen:
            feeding |= self.upstream[position]
        return feeding

    def _doubt_strays(self, chosen: dict[int, int], matching: Matching) -> None:
        """A new head may fit the start of the source's own head by chance, and no later layer would show that."""
        taken = set_of(chosen.values())
        fed = self._upstream_of(chosen)
        for position, index in list(chosen.items()):
            is_last = not fed >> position & 1 and self.upstream[position]
            if not is_last or position in self.pinned or position in self.given:
                continue
            module = self.tree.paths[index][:-1]
            others = self.tree.modules[module] & self.counted & ~(1 << index)
            if others and not others & taken and not self._has_same_purpose(position, index):
                target = self.targets[position]
                source = self.sources[chosen.pop(position)]
                matching.doubts[target] = [source]
                matching.unfilled[target] = f"{source.label} fits, but nothing else of {'.'.join(module)} does"

    def _has_same_purpose(self, position: int, index: int) -> bool:
        ours = self.targets[position].uses
        theirs = self.sources[index].uses
        has_same_marks = bool(ours and theirs and ours[0].marks & theirs[0].marks)
        return has_same_marks or bool(self.our_words[position] & self.their_words[index])

    def _rule(self, position: int) -> str:
        if position in self.given:
            return GIVEN
        if position in self.pinned:
            return NAME
        if self.has_run:
            return USE
        return SHAPE if self._is_only_choice(position) else NUMBERING

    def _why_unfilled(self, position: int, possible: Sequence[int]) -> str:
        target = self.targets[position]
        if position in self.excused:
            return "names= leaves it as it is"
        counterparts = list(self.given.get(position, ())) or [index for index in possible if index != NOTHING]
        shape = format_shape(target.shape)
        if len(counterparts) == 1:
            source = self.sources[counterparts[0]]
            if source.shape == target.shape:
                return f"{source.label} is another kind of layer"
            return f"it is {shape}, but {source.label} is {format_shape(source.shape)}"
        if self.fitting[position] and not target.uses:
            return "no layer has its name, and the forward pass does not use it"
        if self.fitting[position]:
            return f"no layer of {shape} is in its place"
        return f"no such layer is {shape}"

    def _lacking(self, best: Pairing) -> int:
        """Of what is left over, only a head is no part of the network that the model is meant to be."""
        left = self.counted & ~best.taken & ~set_of(index for _, index in best.rivals if index != NOTHING)
        lacking = best.passed | best.blocks
        for series in self.tree.series:
            if any(item & best.taken for item in series.items):
                lacking |= sum(item for item in series.items if not item & best.taken)
        projections = set_of(
            index for index, layer in enumerate(self.sources) if layer.kind not in (NORM, BATCH_NORM, BARE)
        )
        for index in members(left):
            path = self.tree.paths[index]
            modules = (self.tree.modules[path[:depth]] for depth in range(len(path) + 1))
            branch = next((module for module in modules if not module & best.taken), 0)
            if self.sources[index].kind in (NORM, BATCH_NORM) and not branch & projections:
                lacking |= 1 << index
        return lacking & left


def _settings(settings: dict[str, object]) -> set[str]:
    return {f"{name} {value}" for name, value in settings.items()}


def _may_be(labels: Sequence[str]) -> str:
    if len(labels) == 1:
        return f"{labels[0]} fits, but it fits another layer equally"
    return f"{listing(labels, most=4)} fit equally"


def _same_values(first: Layer, second: Layer) -> bool:
    """A state dict lists a shared module under each of its names, and then it does not matter which is taken."""
    if first is second:
        return True
    if first.entries.keys() != second.entries.keys() or (first.role, first.transposed) != (
        second.role,
        second.transposed,
    ):
        return False
    return all(torch.equal(entry.tensor, second.entries[purpose].tensor) for purpose, entry in first.entries.items())

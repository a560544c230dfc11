"""How a source's layers stand to each other. A set of layers is an integer, with a bit for each position in a list."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .layers import NORM, Layer
from .words import comes_before, has_automatic_id, numbering

Path = tuple[str, ...]


def members(layers: int) -> Iterator[int]:
    while layers:
        lowest = layers & -layers
        yield lowest.bit_length() - 1
        layers ^= lowest


def set_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))


def layers_by_use(layers: Sequence[Layer]) -> dict[int, int]:
    """The layers that have each use, by its `position`."""
    by_use: dict[int, int] = {}
    for index, layer in enumerate(layers):
        for use in layer.uses:
            by_use[use.position] = by_use.get(use.position, 0) | 1 << index
    return by_use


def reached(uses: int, by_use: Mapping[int, int]) -> int:
    """The layers that have any of a set of uses."""
    layers = 0
    for position in members(uses):
        layers |= by_use.get(position, 0)
    return layers


def upstream(layers: Sequence[Layer]) -> list[int]:
    """For each layer, those whose results reach it in the forward pass."""
    by_use = layers_by_use(layers)
    found = []
    for index, layer in enumerate(layers):
        before = reached(layer.uses[0].after if layer.uses else 0, by_use)
        found.append(before & ~(1 << index))
    return found


@dataclass(frozen=True)
class Series:
    """Siblings whose names differ only in a number, as sets of layers in the order of those numbers."""

    parent: Path
    items: list[int]
    is_repeated: bool
    """Whether they are blocks with the same parts."""

    @property
    def layers(self) -> int:
        return sum(self.items)


class Tree:
    """The modules that the layers' names spell out."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.paths = [tuple(layer.name.split(".")) for layer in layers]
        self.modules: dict[Path, int] = {}
        """The layers in each module, or with each name."""
        self.children: dict[Path, int] = {}
        """The layers that are directly in each module."""
        for index, path in enumerate(self.paths):
            self.children[path[:-1]] = self.children.get(path[:-1], 0) | 1 << index
            for depth in range(len(path) + 1):
                self.modules[path[:depth]] = self.modules.get(path[:depth], 0) | 1 << index
        self.series = list(self._series())

        self.blocks = [0] * len(layers)
        """For each layer, the smallest repeated block that it is in."""
        blocks = [item for series in self.series if series.is_repeated for item in series.items]
        self.in_blocks = set_of(index for block in blocks for index in members(block))
        for block in sorted(blocks, key=int.bit_count, reverse=True):
            for index in members(block):
                self.blocks[index] = block

    def _series(self) -> Iterator[Series]:
        groups: dict[tuple[Path, Path], list[tuple[tuple[int, ...], Path]]] = {}
        for path in filter(None, self.modules):
            words, numbers = numbering(path[-1])
            if has_automatic_id(path[-1]):  # HNDL counts these through the whole network, whichever block they are in
                words = ("n", "#")
                numbers = numbers[-1:]
            if numbers:
                groups.setdefault((path[:-1], words), []).append((numbers, path))
        for group in groups.values():
            paths = [path for _, path in sorted(group)]
            if len(paths) > 1:
                parts = [{self.paths[index][len(path) :] for index in members(self.modules[path])} for path in paths]
                is_repeated = all(len(first & second) > 1 for first, second in itertools.pairwise(parts))
                yield Series(paths[0][:-1], [self.modules[path] for path in paths], is_repeated)

    def siblings(self, index: int) -> int:
        return self.children[self.paths[index][:-1]]

    def left_behind(self, last: int, following: int) -> int:
        """The largest module that has the layer `last`, but not the layer `following`."""
        path = self.paths[last]
        modules = (self.modules[path[:depth]] for depth in range(1, len(path)))
        return next((module for module in modules if not module >> following & 1), 0)

    def numbered_order(self, anchors: Mapping[int, int]) -> list[int]:
        """For each layer, those that the names put before it.

        `anchors` has the model's position for the layers that their shapes alone identify. Those can show that a
        series counts down, as a U-Net's decoder may.
        """
        before = [0] * len(self.layers)
        for items in [*(_in_running_order(series.items, anchors) for series in self.series), *self._worded_pairs()]:
            earlier = 0
            for item in items:
                for index in members(item):
                    before[index] |= earlier
                earlier |= item
        return before

    def _worded_pairs(self) -> Iterator[list[int]]:
        """A module's only two norms, if they have names such as `input_norm` and `post_norm`."""
        for children in self.children.values():
            norms = [index for index in members(children) if self.layers[index].kind == NORM]
            for first, second in itertools.permutations(norms, 2) if len(norms) == 2 else ():
                if comes_before(self.paths[first][-1], self.paths[second][-1]):
                    yield [1 << first, 1 << second]

    def order_within_families(self, order: Sequence[int]) -> list[int]:
        """What is left of `numbered_order` if lists of layers may take turns, as `convs` and `norms` do.

        Then `a1.0` is still before `a1.1` and `a2.0`, but nothing says whether `a1.1` is before `a2.0`.
        """
        numbered = [numbering(layer.name) for layer in self.layers]

        def precedes(first: int, second: int) -> bool:
            words, numbers = numbered[first]
            other_words, other_numbers = numbered[second]
            is_sibling = self.paths[first][:-1] == self.paths[second][:-1]
            return is_sibling or (words == other_words and all(map(int.__le__, numbers, other_numbers)))

        return [
            set_of(other for other in members(before) if precedes(other, index)) for index, before in enumerate(order)
        ]


def _in_running_order(items: list[int], anchors: Mapping[int, int]) -> list[int]:
    places = [[anchors[index] for index in members(item) if index in anchors] for item in items]
    starts = [min(found) for found in places if found]
    counts_down = len(starts) > 1 and all(first > second for first, second in itertools.pairwise(starts))
    return items[::-1] if counts_down else items

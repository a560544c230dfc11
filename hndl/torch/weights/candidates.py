"""Which of the source's layers each of the model's could take from, and what speaks for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .layers import Layer, fits, is_alike, squeezed
from .naming import Names, given_sources, left_alone, namesakes
from .search import Options
from .structure import Tree, set_of, upstream
from .uses import Use
from .words import telling_words


class Candidates:
    """A `position` is one in `targets`, the model's layers in their order of use. An `index` is one in `sources`."""

    def __init__(self, targets: Sequence[Layer], sources: Sequence[Layer], names: Names, *, has_run: bool) -> None:
        self.targets = targets
        self.sources = sources
        self.has_run = has_run
        """Whether the source's layers come with their uses."""
        self.tree = Tree(sources)
        self.upstream = upstream(targets)
        self.source_upstream = upstream(sources)
        self.given = given_sources(names, targets, sources)
        self.excused = left_alone(names, targets, self.given)
        self._in_use = [index for index, layer in enumerate(sources) if layer.uses or not has_run]
        self.counted = set_of(index for index in self._in_use if not sources[index].is_computed)
        """The source's layers that take part in what it computes."""
        self._our_words = [telling_words(layer.name) for layer in targets]
        self._their_words = [telling_words(layer.name) for layer in sources]
        self.fitting = list(self._fitting())
        self._wanted = Counter(index for indices in self.fitting for index in indices)
        self.pinned = dict(self._pins())
        """The pairs that names have settled."""

    def _fitting(self) -> Iterator[list[int]]:
        reserved = frozenset().union(*self.given.values())
        by_size: dict[tuple[int, ...], list[int]] = {}
        for index, layer in enumerate(self.sources):
            by_size.setdefault(squeezed(layer.shape), []).append(index)
        for position, target in enumerate(self.targets):
            indices = by_size.get(squeezed(target.shape), [])
            if position in self.given:
                permitted = [index for index in indices if index in self.given[position]]
            else:
                permitted = [index for index in indices if index not in reserved]
            yield [index for index in permitted if fits(target, self.sources[index])]

    def has_one_choice(self, position: int) -> bool:
        """Whether one layer fits it, and fits no other."""
        return len(self.fitting[position]) == 1 and self._wanted[self.fitting[position][0]] == 1

    def _pins(self) -> Iterator[tuple[int, int]]:
        for position, index in namesakes(self.targets, self.sources).items():
            if index in self.fitting[position]:
                yield position, index
        for position, allowed in self.given.items():
            is_one_layer = len({self.sources[index].name for index in allowed}) == 1
            if len(self.fitting[position]) == 1 and (is_one_layer or self.has_one_choice(position)):
                yield position, self.fitting[position][0]

    def options(self, *, with_marks: bool) -> list[Options]:
        free = set(self._in_use) - set(self.pinned.values())
        by_kind: dict[tuple[str, int], list[int]] = {}
        for index in sorted(free):
            by_kind.setdefault(_kind_and_rank(self.sources[index]), []).append(index)

        options = []
        for position, target in enumerate(self.targets):
            if position in self.pinned or not target.uses:  # without a use, only a name can say where it belongs
                options.append(Options({}, pinned=self.pinned.get(position)))
                continue
            fitting = {index: self._signs(position, index) for index in self.fitting[position] if index in free}
            if with_marks:
                fitting = {index: signs + self.shared_marks(position, index) for index, signs in fitting.items()}
            others = [index for index in by_kind.get(_kind_and_rank(target), []) if index not in fitting]
            alike = [index for index in others if is_alike(target, self.sources[index])]
            options.append(Options(fitting, alike, seam=self._seam(position)))
        return options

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
        signs = self.shared_words(position, index)
        if target.role and target.role == source.role:
            signs += 1
        if target.uses and source.uses:
            signs += _shared_settings(target.uses[0], source.uses[0])
        return signs

    def shared_words(self, position: int, index: int) -> int:
        return len(self._our_words[position] & self._their_words[index])

    def shared_marks(self, position: int, index: int) -> int:
        ours = self.targets[position].uses
        theirs = self.sources[index].uses
        return len(ours[0].marks & theirs[0].marks) if ours and theirs else 0


def _kind_and_rank(layer: Layer) -> tuple[str, int]:
    return layer.kind, layer.main.tensor.dim()


def _shared_settings(ours: Use, theirs: Use) -> int:
    return len([name for name, value in ours.settings.items() if theirs.settings.get(name) == value])

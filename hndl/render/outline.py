"""Arrange nodes by their loops and blocks, and choose what to fold so that any network fits on a page.

The viewer in the browser opens with this folding too, and then lets the reader change it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..caching import cached_property
from ..description import BlockInfo, LoopInfo, NodeInfo, Part, SourceLine, nodes_in
from ..text import printable, shorten

COMFORTABLE_ROWS = 60
"""Beyond this many rows, loops and blocks close."""
MOST_ROWS = 150
"""Beyond this many rows, the middle of a list is left out."""
_SHORT_LOOP = 6
"""A loop of up to this many nodes shows all its passes."""
_FEWEST_CALLS = 3
"""This many equal calls of a block in a row are shown as a loop."""
_CONTEXT = 3
"""The rows that stay on each side of a node with a diagnostic."""
_NOT_COMPARED = ("policy", "init", "tie", "share")
"""Passes may differ in these and still be alike. A tie, for one, names a node of its own pass."""

Item: TypeAlias = "Leaf | Section"


@dataclass(eq=False, slots=True)
class Leaf:
    node: NodeInfo
    first: int
    """Its position among all the nodes."""
    depth: int
    block_name: str
    """The name of the innermost block call around it, or nothing."""
    hidden: bool = False
    count: int = 1

    @property
    def key(self) -> str:
        """What links its row to its box."""
        return str(self.first)


@dataclass(eq=False)
class Section:
    """A loop, or a call of a block. It stands for `count` nodes from the position `first`."""

    part: BlockInfo | LoopInfo
    first: int
    depth: int
    block_name: str
    count: int = 0
    children: list[Item] = field(default_factory=list)
    hidden: bool = False
    closed: bool = False

    @property
    def key(self) -> str:
        return f"s{self.first}_{self.depth}"

    @property
    def title(self) -> str:
        label = self.part.label
        if isinstance(self.part, BlockInfo) and label:
            label += f'(share="{self.part.shares}")' if self.part.shares else "()"
        return printable(shorten(" ".join(label.split()), 48))

    @property
    def name(self) -> str:
        return self.part.name if isinstance(self.part, BlockInfo) else ""

    @property
    def starts_folded(self) -> bool:
        return isinstance(self.part, BlockInfo) and self.part.folded

    @property
    def place(self) -> SourceLine | None:
        return self.part.place if isinstance(self.part, BlockInfo) else None

    @property
    def repeats(self) -> int | None:
        return self.part.repeats if isinstance(self.part, LoopInfo) else None

    @cached_property
    def period(self) -> int | None:
        """The number of nodes in a pass, if it is a loop whose passes are all alike."""
        if isinstance(self.part, BlockInfo) or not _are_alike(self.part.passes):
            return None
        return len(nodes_in(self.part.passes[0]))

    @property
    def later_passes(self) -> list[Item]:
        if self.period is None:
            return []
        return [item for item in self.children if item.first >= self.first + self.period]

    @property
    def shows_one_pass(self) -> bool:
        later = self.later_passes
        return bool(later) and [item for item in self.children if item.hidden] == later


@dataclass(frozen=True)
class Gap:
    """Hidden neighbours, which one row stands for."""

    first: int
    count: int
    depth: int
    are_later_passes: bool
    """Whether they are all the passes of a loop but its first, which then stands for them in the diagram."""

    @property
    def key(self) -> str:
        return f"s{self.first}_x"


class Outline:
    """The tree of a description's body. Nothing is folded until `fold_to_fit` is called.

    Args:
        body: The nodes, in their loops and blocks.
        find_repeats: Whether to show equal calls of a block in a row as a loop.
    """

    def __init__(self, body: Sequence[Part], *, find_repeats: bool = True) -> None:
        self._find_repeats = find_repeats
        self.leaves: list[Leaf] = []
        self.sections: list[Section] = []
        """Each before those inside it."""
        self.top = self._items(body, depth=0, block_name="")

    def _items(self, parts: Sequence[Part], depth: int, block_name: str, *, regroup: bool = True) -> list[Item]:
        items: list[Item] = []
        for part, is_found_loop in _with_repeats(parts) if self._find_repeats and regroup else _as_they_are(parts):
            if isinstance(part, NodeInfo):
                leaf = Leaf(part, len(self.leaves), depth, block_name)
                self.leaves.append(leaf)
                items.append(leaf)
            else:
                items.append(self._section(part, depth, block_name, regroup=not is_found_loop))
        return items

    def _section(self, part: BlockInfo | LoopInfo, depth: int, block_name: str, *, regroup: bool) -> Section:
        section = Section(part, len(self.leaves), depth, block_name)
        self.sections.append(section)
        if isinstance(part, BlockInfo):
            section.children = self._items(part.body, depth + 1, part.name)
        else:
            for one_pass in part.passes:
                section.children += self._items(one_pass, depth + 1, block_name, regroup=regroup)
        section.count = len(self.leaves) - section.first
        return section

    def fold_to_fit(self, marked: Container[str | None], most_rows: int = MOST_ROWS) -> None:
        """Fold as little as it takes. The nodes whose ids are in `marked` have a diagnostic, and always show."""
        marks_before = [0, *itertools.accumulate(leaf.node.id in marked for leaf in self.leaves)]

        def is_marked(item: Item) -> bool:
            return marks_before[item.first + item.count] > marks_before[item.first]

        for section in self.sections:
            section.closed = section.starts_folded and not is_marked(section)
            later = section.later_passes
            if section.count > _SHORT_LOOP and not any(map(is_marked, later)):
                for item in later:
                    item.hidden = True

        deepest_first = sorted(self.sections, key=lambda section: -section.depth)
        for _, same_depth in itertools.groupby(deepest_first, lambda section: section.depth):
            if _count_rows(self.top) <= COMFORTABLE_ROWS:
                break
            for section in same_depth:
                section.closed = not section.shows_one_pass and not is_marked(section)

        for items in (*(section.children for section in deepest_first), self.top):
            _leave_out_middle([item for item in items if not item.hidden], most_rows, is_marked)

    def inside(self, parent: Section | None) -> Iterator[Item | Gap]:
        """What shows directly inside a section, or at the top."""
        items = parent.children if parent else self.top
        for hidden, run in itertools.groupby(items, lambda item: item.hidden):
            if not hidden:
                yield from run
                continue
            first, *others = run
            count = first.count + sum(item.count for item in others)
            yield Gap(first.first, count, first.depth, are_later_passes=parent is not None and parent.shows_one_pass)

    def gaps(self) -> Iterator[Gap]:
        """Every run of hidden items, also inside sections that do not show."""
        for parent in (None, *self.sections):
            yield from (entry for entry in self.inside(parent) if isinstance(entry, Gap))

    def leaves_of(self, entry: Item | Gap) -> list[Leaf]:
        return self.leaves[entry.first : entry.first + entry.count]


def _as_they_are(parts: Sequence[Part]) -> Iterator[tuple[Part, bool]]:
    return zip(parts, itertools.repeat(False))


def _with_repeats(parts: Sequence[Part]) -> Iterator[tuple[Part, bool]]:
    """The parts, where equal calls of one block in a row have become a loop. Each comes with whether it is one."""

    def unnamed_block(part: Part) -> str | None:
        return part.label if isinstance(part, BlockInfo) and part.auto_named else None

    for label, run in itertools.groupby(parts, unnamed_block):
        calls = list(run)
        passes = tuple((call,) for call in calls) if label else ()
        if len(passes) >= _FEWEST_CALLS and _are_alike(passes):
            yield LoopInfo(label=f"calls of {label}()", passes=passes, repeats=len(passes), line=calls[0].line), True
        else:
            yield from _as_they_are(calls)


def _are_alike(passes: Sequence[Sequence[Part]]) -> bool:
    if len(passes) < 2:
        return False
    first = list(map(_look, nodes_in(passes[0])))
    return all(list(map(_look, nodes_in(parts))) == first for parts in passes[1:])


def _look(node: NodeInfo) -> Hashable:
    written = [item for item in node.arguments if item.origin == "written" and item.name not in _NOT_COMPARED]
    return node.op, tuple([output.shape for output in node.outputs]), tuple(written)


def _count_rows(items: Sequence[Item]) -> int:
    rows = 0
    for item in items:
        if item.hidden:
            continue
        rows += 1
        if isinstance(item, Section) and not item.closed:
            rows += _count_rows(item.children)
    return rows


def _leave_out_middle(items: list[Item], most_rows: int, is_marked: Callable[[Item], bool]) -> None:
    """Of a list that is too long, keep both ends and what stands around each marked node."""
    ends = list(itertools.accumulate(_count_rows([item]) for item in items))
    if not ends or ends[-1] <= most_rows:
        return
    kept = {0}
    for index, (item, end) in enumerate(zip(items, ends)):
        if end <= most_rows // 4 or ends[-1] - end < most_rows // 8:
            kept.add(index)
        if is_marked(item):
            kept.update(range(index - _CONTEXT, index + _CONTEXT + 1))
    for index, item in enumerate(items):
        is_lone_node = item.count == 1 and index - 1 in kept and index + 1 in kept  # a gap would take its row anyway
        item.hidden = index not in kept and not is_lone_node

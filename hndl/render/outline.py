"""Arrange nodes by their loops and blocks, and choose what to fold so that any network fits on a page."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ..graph import Group
from ..solver import Node

COMFORTABLE_ROWS = 60
MOST_ROWS = 150
_SHORT_LOOP = 6
_FEWEST_CALLS = 3
_CONTEXT = 3

Item: TypeAlias = "Node | Section"


@dataclass(eq=False)
class Section:
    """A loop, a block call, or (with no `group`) a stretch that is left out. `items` is what shows; `hidden` is not."""

    group: Group | None
    nodes: Sequence[Node]
    items: list[Item] = field(default_factory=list)
    hidden: Sequence[Node] = ()

    @property
    def title(self) -> str:
        if self.group is None:
            return f"{len(self.nodes):,} more nodes"
        return self.group.label if self.group.kind == "loop" else f"{self.group.label}()"

    @property
    def repeats(self) -> str:
        return f"×{self.group.repeats:,}" if self.group and self.group.kind == "loop" else ""


def outline(nodes: Sequence[Node], marked: set[str | None], whole: bool = False, most: int = MOST_ROWS) -> list[Item]:
    """Nodes in `marked` have a diagnostic, and are never hidden."""
    items = _arrange(nodes, 0, marked, not whole, None)
    if whole:
        return items
    for depth in range(max((len(node.groups) for node in nodes), default=0) - 1, -1, -1):
        if count_rows(items) > COMFORTABLE_ROWS:
            items = _arrange(nodes, 0, marked, True, depth)
    return _abridge(items, marked, most)


def with_repeated_calls(nodes: Sequence[Node], depth: int = 0) -> list[Node]:
    """The nodes, where like calls of one block in a row are the passes of a loop. Calls with a name stay apart."""
    result: list[Node] = []
    stretches = [list(run) for _, run in itertools.groupby(nodes, lambda node: node.groups[depth : depth + 1])]

    def block(stretch: list[Node]) -> str | None:
        group = stretch[0].groups[depth] if len(stretch[0].groups) > depth else None
        unnamed = group and group.kind == "block" and re.search(rf"(^|_){re.escape(group.label)}_\d+$", group.name)
        return group.label if group and unnamed else None

    for label, run in itertools.groupby(stretches, block):
        calls = [with_repeated_calls(call, depth + 1) if len(call[0].groups) > depth else call for call in run]
        if label and len(calls) >= _FEWEST_CALLS and alike(calls):
            first = calls[0][0].groups[depth]
            for position, call in enumerate(calls):
                loop = Group("loop", f"calls of {label}()", -1 - first.key, position, len(calls), first.line)
                result += (replace(node, groups=(*node.groups[:depth], loop, *node.groups[depth:])) for node in call)
        else:
            result += itertools.chain.from_iterable(calls)
    return result


def count_rows(items: Sequence[Item]) -> int:
    return sum(1 + count_rows(item.items) if isinstance(item, Section) else 1 for item in items)


def nodes_of(items: Sequence[Item]) -> Iterator[Node]:
    for item in items:
        yield from item.nodes if isinstance(item, Section) else (item,)


def _arrange(
    nodes: Sequence[Node], depth: int, marked: set[str | None], fold: bool, close_from: int | None
) -> list[Item]:
    """A loop whose passes are alike shows its first. Other groups close altogether from the depth `close_from`."""
    items: list[Item] = []
    for key, run in itertools.groupby(nodes, lambda node: node.groups[depth].key if len(node.groups) > depth else None):
        members = list(run)
        if key is None:
            items += members
            continue
        shown = _shown(members, depth, marked, close_from) if fold else members
        inner = _arrange(shown, depth + 1, marked, fold, close_from)
        items.append(Section(members[0].groups[depth], members, inner, members[len(shown) :]))
    return items


def _shown(members: list[Node], depth: int, marked: set[str | None], close_from: int | None) -> list[Node]:
    passes = passes_of(members, depth)
    last_marked = max((i for i, nodes in enumerate(passes) if any(node.id in marked for node in nodes)), default=-1)
    if len(members) > _SHORT_LOOP and last_marked < 1 and alike(passes):
        return passes[0]
    return [] if close_from is not None and depth >= close_from and last_marked < 0 else members


def passes_of(members: Sequence[Node], depth: int) -> list[list[Node]]:
    return [list(one) for _, one in itertools.groupby(members, lambda node: node.groups[depth].position)]


def alike(passes: list[list[Node]]) -> bool:
    def look(node: Node) -> Any:
        return node.op, node.output_shapes, node.options.trainable, [node.args.get(name) for name in node.written]

    first = list(map(look, passes[0]))
    return len(passes) > 1 and all(list(map(look, nodes)) == first for nodes in passes[1:])


def _abridge(items: list[Item], marked: set[str | None], most: int) -> list[Item]:
    """Keep both ends of a long list, and what stands around each marked node."""
    if count_rows(items) <= most:
        return items
    for item in items:
        if isinstance(item, Section) and count_rows(item.items) > most // 2:
            item.items = _abridge(item.items, marked, most // 2)
    if count_rows(items) <= most:
        return items
    rows = list(itertools.accumulate(count_rows([item]) for item in items))
    kept = {i for i, end in enumerate(rows) if end <= most // 4 or rows[-1] - end < most // 8} | {0}
    for index, item in enumerate(items):
        if any(node.id in marked for node in nodes_of([item])):
            kept.update(range(index - _CONTEXT, index + _CONTEXT + 1))
    result: list[Item] = []
    for keep, run in itertools.groupby(enumerate(items), lambda pair: pair[0] in kept):
        stretch = [item for _, item in run]
        left_out = list(nodes_of(stretch))
        result += stretch if keep or len(left_out) < 2 else [Section(None, left_out, [], left_out)]
    return result

"""Read einops' patterns, in which each axis of a tensor is a group of named factors."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

Group = tuple[str, ...]
"""The factors of one axis, the slowest first. An axis of size 1 has none."""

ELLIPSIS = ("...",)
"""The `...` that stands outside brackets, for axes that stay apart."""
MERGED = "(...)"
"""The factor that `...` is inside brackets."""


class Reading(NamedTuple):
    """The size of `name` is that of an axis of the tensor at `port`, divided by the sizes of the `others`."""

    name: str
    port: str
    axis: int
    others: Group


def parse_side(text: str) -> list[Group]:
    """The groups on one side of the arrow. Their brackets are known to match."""
    groups: list[Group] = []
    for part in re.findall(r"\([^)]*\)|[^\s(]+", text):
        names = [name for name in part.strip("()").split() if name != "1"]
        if part.startswith("("):
            names = [MERGED if name == "..." else name for name in names]
        groups.append(tuple(names))
    return groups


def expand(groups: Sequence[Group], hidden: int) -> list[Group]:
    """The groups with a name for each of the `hidden` axes that `...` stands for."""
    names = [f"...{index}" for index in range(hidden)]
    result: list[Group] = []
    for group in groups:
        if group == ELLIPSIS:
            result += [(name,) for name in names]
        elif MERGED in group:
            place = group.index(MERGED)
            result.append((*group[:place], *names, *group[place + 1 :]))
        else:
            result.append(group)
    return result


def parse_pattern(pattern: str, rank: int) -> tuple[list[Group], list[Group]]:
    """The groups of the input, which has `rank` axes, and of the result."""
    left, right = map(parse_side, pattern.split("->"))
    hidden = rank - len(left) + 1
    return expand(left, hidden), expand(right, hidden)


def readings(left: Sequence[Group], right: Sequence[Group], given: Collection[str], has_like: bool) -> list[Reading]:
    """How to read the sizes that are not `given` from the tensors, in order. Those that cannot be read are left out."""
    sources = [("x", left), ("like", right), ("x", left)] if has_like else [("x", left)]
    known = set(given)
    found = []
    for port, groups in sources:
        for axis, group in enumerate(groups):
            missing = [name for name in group if name not in known]
            if len(missing) == 1:
                others = tuple(name for name in group if name in known)
                found.append(Reading(missing[0], port, axis, others))
                known.add(missing[0])
    return found


def written(group: Group) -> str:
    """A group as a pattern writes it."""
    text = " ".join(dict.fromkeys("..." if name.startswith("...") else name for name in group))
    return text if len(group) == 1 else f"({text})"

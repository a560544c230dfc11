"""The variables that a cell gives the chosen layers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from ....registry import Registry
from ....values import DTYPES

_SHORT_WORDS = 3


def variable_names(paths: Sequence[str], registry: Registry) -> list[str]:
    """A name for each path: its last words, or all of them where those would lose a number or fit two layers."""
    words = [re.findall("[a-z0-9]+", path.lower()) for path in paths]
    endings = Counter(tuple(each[-_SHORT_WORDS:]) for each in words)
    names: dict[str, None] = {}
    for each in words:
        ending = each[-_SHORT_WORDS:]
        loses_a_number = re.search(r"\d", "".join(each[:-_SHORT_WORDS]))
        name = _identifier(each if loses_a_number or endings[tuple(ending)] > 1 else ending, registry)
        numbered = (f"{name}_{number}" for number in range(2, len(paths) + 2))
        names[next(free for free in (name, *numbered) if free not in names)] = None
    return list(names)


def _identifier(words: list[str], registry: Registry) -> str:
    """A name without a digit gets an ending, which no word of the language has."""
    name = "_".join(words)
    if not name[:1].isalpha():
        name = f"layer_{name}".rstrip("_")
    taken = name in registry or name in DTYPES or re.fullmatch(r"n\d+", name)
    return f"{name}_out" if taken or not re.search(r"\d", name) else name

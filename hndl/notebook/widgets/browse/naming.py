"""The variables that a cell gives the chosen layers."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from ....registry import Registry
from ....values import DTYPES

_SHORT_WORDS = 3


def variable_names(paths: Sequence[str], registry: Registry) -> list[str]:
    """A name for each path: its last words, or all of them where those would lose a number or fit two layers."""
    split_paths = [re.findall("[a-z0-9]+", path.lower()) for path in paths]
    endings = Counter(tuple(words[-_SHORT_WORDS:]) for words in split_paths)
    names: dict[str, None] = {}  # an ordered set
    for words in split_paths:
        ending = words[-_SHORT_WORDS:]
        loses_a_number = re.search(r"\d", "".join(words[:-_SHORT_WORDS]))
        is_ambiguous = endings[tuple(ending)] > 1
        name = _identifier(words if loses_a_number or is_ambiguous else ending, registry)
        candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        names[next(candidate for candidate in candidates if candidate not in names)] = None
    return list(names)


def _identifier(words: list[str], registry: Registry) -> str:
    """A name without a digit gets an ending, which no word of the language has."""
    name = "_".join(words)
    if not name[:1].isalpha():
        name = f"layer_{name}".rstrip("_")
    taken = name in registry or name in DTYPES or re.fullmatch(r"n\d+", name)
    return f"{name}_out" if taken or not re.search(r"\d", name) else name

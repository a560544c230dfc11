"""Tell a slip of the fingers from a different word.

A guess may become a one-click fix, so a wrong guess is worse than none. Likeness is not enough: `no_bias` is very like
`bias`, and `l1_norm` very like `l2_norm`. A name is a slip for another only if a typist's error explains it.
"""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

_LONGEST_NAME = 200
_MOST_SLIPS = 2
"""In a whole name. Each of its words may have one."""

# The kinds of slip, from the likeliest. The likelier explanation wins where two candidates have one.
_SWAPPED = _DOUBLED = 2
_OMITTED = 3
_MISHIT = 4
_STRAY = 5

_WORD = re.compile(r"\d+[dD]?|[^\W\d_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_VOWELS = "aeiouy"
_SOUND_ALIKE = (_VOWELS, "ck", "cs", "sz")

_NAMESPACES = {
    "PyTorch": ("torch", "torch.nn", "torch.nn.functional", "torch.nn.init", "torch.special", "torch.linalg"),
    "NumPy": ("numpy", "numpy.linalg"),
}
# Keras is no dependency, so its namespace cannot be asked. These are the names that are a slip from one of ours.
_KERAS = frozenset(
    ("selu", "celu", "prelu", "relu6", "geglu", "reglu", "softmin", "softsign", "sparseplus", "convlstm", "rnn")
)


class _Name(NamedTuple):
    words: tuple[str, ...]
    """In lower case. A number, with the `d` of `2d`, is a word."""
    letters: str


def closest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` is a slip for, if there is just one.

    >>> closest("kernal_size", ["kernel_size", "stride"]), closest("untrainable", ["trainable"])
    ('kernel_size', None)
    """
    found = likeliest(word, candidates)
    return found.pop() if len(found) == 1 else None


def likeliest(word: str, candidates: Iterable[str]) -> set[str]:
    """The candidates that `word` is most likely a slip for. There are several if they are equally likely."""
    if len(word) > _LONGEST_NAME:
        return set()
    typed = _split(word)
    is_real = library_with(word) is not None
    by_cost: dict[int, set[str]] = {}
    for candidate in candidates:
        meant = _split(candidate)
        if typed.letters and meant.letters == typed.letters and _numbers(meant) == _numbers(typed):
            by_cost.setdefault(0, set()).add(candidate)
        elif is_real and not _differ_in_number(typed.letters, meant.letters):
            continue
        elif _may_be_near(typed.letters, meant.letters) and (cost := _name_slips(typed, meant)):
            by_cost.setdefault(cost, set()).add(candidate)
    return by_cost[min(by_cost)] if by_cost else set()


def library_with(name: str) -> str | None:
    """The library in which `name` means something. Nothing is imported for this; any operator loads both."""
    spellings = {name, name.lower()}
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor and any(hasattr(tensor, spelling) for spelling in spellings):
        return "PyTorch"
    for library, modules in _NAMESPACES.items():
        for module in filter(None, map(sys.modules.get, modules)):
            if not vars(module).keys().isdisjoint(spellings):
                return library
    return "Keras" if name.lower() in _KERAS else None


@functools.lru_cache(maxsize=8192)
def _split(name: str) -> _Name:
    words = tuple(word.casefold() for word in _WORD.findall(_HUMP.sub("_", name)))
    return _Name(words, "".join(words))


def _numbers(name: _Name) -> list[str]:
    return [word for word in name.words if word[0].isdigit()]


def _differ_in_number(first: str, second: str) -> bool:
    """`logit` is PyTorch's, but beside a variable called `logits` it is the singular."""
    return first + "s" == second or first == second + "s"


def _may_be_near(typed: str, meant: str) -> bool:
    """A quick test that rules out most candidates: one end of the name is nearly always right."""
    return abs(len(typed) - len(meant)) <= _MOST_SLIPS and (typed[:1] == meant[:1] or typed[-1:] == meant[-1:])


def _name_slips(typed: _Name, meant: _Name) -> int | None:
    """The cost of the slips that turn `meant` into `typed`, word by word."""
    if len(typed.words) == len(meant.words):
        pairs = [pair for pair in zip(typed.words, meant.words) if pair[0] != pair[1]]
    elif len(typed.words) < len(meant.words) and _numbers(typed) == _numbers(meant):
        pairs = _run_together(typed.letters, meant.words)
    else:
        return None  # an extra word, as in no_bias, is meant
    if len(pairs) > _MOST_SLIPS:
        return None
    total = 0
    for typed_word, meant_word in pairs:
        cost = _word_slip(typed_word, meant_word, alone=len(meant.letters) <= len(meant_word) + 1)
        if cost is None:
            return None
        total += cost
    return total


def _run_together(letters: str, words: tuple[str, ...]) -> list[tuple[str, str]]:
    """For a name typed without its underscores: the one word that differs, and what stands in its place."""
    rest = list(words)
    while len(rest) > 1 and letters.startswith(rest[0]):
        letters = letters.removeprefix(rest.pop(0))
    while len(rest) > 1 and letters.endswith(rest[-1]):
        letters = letters.removesuffix(rest.pop())
    return [(letters, rest[0])] if len(rest) == 1 else []


def _word_slip(typed: str, meant: str, alone: bool) -> int | None:
    """The cost of the one slip that turns the word `meant` into `typed`. `alone` says that it is the whole name."""
    if len(meant) < 3 or not (typed.isalpha() and meant.isalpha()):
        return None  # numbers, and tags such as the q of q_norm, are never slips
    at = next((index for index, (a, b) in enumerate(zip(typed, meant)) if a != b), min(len(typed), len(meant)))
    if typed == meant[:at] + meant[at : at + 2][::-1] + meant[at + 2 :]:
        return _SWAPPED
    if _undoubled(typed) == _undoubled(meant):
        return _DOUBLED
    # Three letters are an abbreviation, such as qkv or fwd, or else too few to tell what they were.
    if len(meant) == 3 and (alone or not set(meant) & set(_VOWELS)):
        return None
    cost = _wrong_letter(typed, meant, at)
    if cost is None and len(meant) >= 8 and (_undoubled(typed), _undoubled(meant)) != (typed, meant):
        # A long word may have its double letters wrong as well: "atenttoin".
        again = _word_slip(_undoubled(typed), _undoubled(meant), alone)
        return again and again + _DOUBLED
    return cost


def _wrong_letter(typed: str, meant: str, at: int) -> int | None:
    """One letter left out, added or replaced at `at`. Libraries vary a name at its ends, so those are held strictly."""
    is_long = len(meant) >= 6
    if typed == meant[:at] + meant[at + 1 :]:
        negates = at == 0 and (not is_long or meant[0] == "a")  # symmetric is no slip for asymmetric
        return None if negates else _OMITTED
    if meant == typed[:at] + typed[at + 1 :]:
        letter = typed[at]
        if at == 0:
            return None
        if any(_adjacent(letter, neighbour) for neighbour in meant[at - 1 : at + 1]):
            return _MISHIT
        is_ending = at == len(meant) and letter in "se"
        return _STRAY if is_ending or (is_long and at < len(meant)) else None
    if len(typed) == len(meant) and typed[at + 1 :] == meant[at + 1 :]:
        letters = {typed[at], meant[at]}
        if _adjacent(*letters) or any(letters <= set(group) for group in _SOUND_ALIKE):
            return _MISHIT
        return _STRAY if is_long and 0 < at < len(meant) - 1 else None
    return None


def _undoubled(word: str) -> str:
    return "".join(letter for letter, _ in itertools.groupby(word))


@functools.cache
def _keys() -> dict[str, tuple[int, float]]:
    """Each letter's row and place. A row starts half a key further right than the one above."""
    return {key: (row, index + row / 2) for row, keys in enumerate(_KEYBOARD) for index, key in enumerate(keys)}


def _adjacent(first: str, second: str) -> bool:
    keys = _keys()
    if first not in keys or second not in keys:
        return False
    return all(abs(a - b) <= 1 for a, b in zip(keys[first], keys[second]))

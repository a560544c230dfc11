"""Small helpers for writing messages: quoting, shortening, listing and counting."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from .spelling import closest

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def with_unix_lines(text: str) -> str:
    """Source as spans count it: without a byte order mark, and with one kind of line end."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Neutralise control characters, so that quoted text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text.replace("\t", "    ")))


def _printable_character(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return " " if character.isspace() else "\N{REPLACEMENT CHARACTER}"


def display_width(text: str) -> int:
    """The number of terminal columns that `text` takes."""
    if text.isascii():
        return len(text)
    width = len(text)
    for character in _NOT_ASCII.findall(text):
        if unicodedata.combining(character):
            width -= 1
        elif unicodedata.east_asian_width(character) in "WF":  # wide or full-width
            width += 1
    return width


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def did_you_mean(word: str, candidates: Iterable[str], what: str) -> str:
    """Help for an unknown word: the likely one, or else what there is to choose from."""
    choices = list(candidates)
    if match := closest(word, choices):
        return f"did you mean {match}?"
    return f"{what}: {listing(choices, most=16)}" if choices else f"there are no {what}"


def listing(items: Sequence[object], joiner: str = "and", most: int = 8) -> str:
    """Join items as prose: `a, b and c`."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most} more")
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}"


def count(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun: `1 node`, `1,000 nodes`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"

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
    spaced = text.replace("\t", "    ")
    return "".join(c if c.isprintable() or c == "\n" else " " if c.isspace() else "\ufffd" for c in spaced)


def display_width(text: str) -> int:
    """The number of terminal columns that `text` takes."""
    if text.isascii():
        return len(text)
    odd = _NOT_ASCII.findall(text)
    return len(text) + sum(-1 if unicodedata.combining(c) else unicodedata.east_asian_width(c) in "WF" for c in odd)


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
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"

"""Where the cursor stands in text that is still being typed, and so may not parse."""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import dataclass
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      \#[^\n]*                                  # a comment
    | "(?:[^"\\\n]|\\.)*(?P<double>")?          # a string, which may lack its closing quote
    | '(?:[^'\\\n]|\\.)*(?P<single>')?
    | [()\[\]{},]
    | \n[ \t]*                                  # a new line with its indentation
    """,
    re.VERBOSE,
)
_NAME_BEFORE_BRACKET = re.compile(r"(?P<not_a_call>\bdef\s+|\.)?\b(?P<name>[^\W\d]\w*)\s*$")
_ARGUMENT = re.compile(r"(?:\s|#[^\n]*\n)*(?:(?P<keyword>[^\W\d]\w*)\s*=(?!=))?\s*(?P<text>.*)", re.DOTALL)
_PLAIN_LITERAL = re.compile(r"""r?"[^"\\\n]*"|r?'[^'\\\n]*'|r"[^"\n]*[^"\\\n]"|True|False|[1-9][0-9]{0,18}""")
_SHORT_MAPPING = re.compile(r"\{[^\\]{0,1000}\}")

_LONGEST_NAME = 200
"""Looking no further back than this keeps a very long line from taking quadratic time."""


class WrittenArgument(NamedTuple):
    keyword: str | None
    text: str


@dataclass
class OpenCall:
    """A call whose closing bracket lies ahead. Its last argument is being typed."""

    name: str
    arguments: list[WrittenArgument]
    nested: str = ""
    """The brackets that are open inside the last argument."""

    @property
    def keyword(self) -> str | None:
        return self.arguments[-1].keyword


@dataclass
class Cursor:
    word: str = ""
    """What a completion replaces: the name so far, or all of a string so far."""
    quote: str = ""
    in_comment: bool = False
    call: OpenCall | None = None
    line: str = ""
    """The cursor's line up to the word."""


class _OpenBracket(NamedTuple):
    mark: str
    callee: str | None
    starts: list[int]
    """The offset of each item inside it."""


def locate(before: str) -> Cursor:
    """Read the text that precedes the cursor."""
    cursor = Cursor(word=re.split(r"\W", before[-_LONGEST_NAME:])[-1])
    statement_indent = 0
    opened: list[_OpenBracket] = []
    for match in _TOKEN.finditer(before):
        token = match[0]
        at_cursor = match.end() == len(before)
        if token[0] == "\n":
            indent = len(token) - 1
            # As for the parser, a bracket left open ends with the next line that is not indented under it.
            continues = indent > statement_indent or before.startswith(tuple(")]}\n"), match.end())
            if not (opened and continues):
                opened = []
                statement_indent = indent
        elif token[0] == "#":
            cursor.in_comment = at_cursor
        elif token[0] in "\"'":
            is_closed = match["double"] or match["single"]
            if at_cursor and not is_closed:
                cursor.quote = token[0]
                cursor.word = token[1:]
        elif token in "([{":
            callee = _callee(before, match.start()) if token == "(" else None
            opened.append(_OpenBracket(token, callee, [match.end()]))
        elif opened and token == ",":
            opened[-1].starts.append(match.end())
        elif opened:
            opened.pop()

    cursor.line = before.removesuffix(cursor.word).rpartition("\n")[2]
    cursor.call = _innermost_call(before, opened)
    return cursor


def _callee(text: str, bracket: int) -> str | None:
    """The name that the round bracket at this offset calls, if it is a call's."""
    lead = text[max(0, bracket - _LONGEST_NAME) : bracket].rpartition("\n")[2]
    match = _NAME_BEFORE_BRACKET.search(lead)
    if match is None or match["not_a_call"] or keyword.iskeyword(match["name"]):
        return None
    return match["name"]


def _innermost_call(before: str, opened: list[_OpenBracket]) -> OpenCall | None:
    nested = ""
    for bracket in reversed(opened):
        if bracket.callee:
            commas = [start - 1 for start in bracket.starts[1:]]
            texts = [before[start:end] for start, end in zip(bracket.starts, [*commas, len(before)])]
            return OpenCall(bracket.callee, list(map(_argument, texts)), nested)
        nested = bracket.mark + nested
    return None


def _argument(text: str) -> WrittenArgument:
    match = _ARGUMENT.fullmatch(text)
    assert match  # every part of the pattern is optional
    return WrittenArgument(match["keyword"], match["text"])


def plain_value(text: str) -> object:
    """The string, number, bool or mapping that `text` spells, or `None`."""
    text = text.strip()
    if not _PLAIN_LITERAL.fullmatch(text) and not _SHORT_MAPPING.fullmatch(text):
        return None
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None

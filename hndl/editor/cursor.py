"""Where the cursor stands in text that is still being typed, and so may not parse."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Any

_TOKEN = re.compile(r"""#[^\n]*|"(?:[^"\\\n]|\\.)*(")?|'(?:[^'\\\n]|\\.)*(')?|[()\[\]{},]|\n[ \t]*""")
_CALLEE = re.compile(r"(\bdef\s+|\.)?\b([^\W\d]\w*)\s*$")
_KEYWORD = re.compile(r"(?:\s|#[^\n]*\n)*(?:([^\W\d]\w*)\s*=(?!=))?\s*(.*)", re.DOTALL)


@dataclass
class Call:
    """A call whose closing bracket lies ahead. The last of its `(keyword, text)` arguments is being typed."""

    name: str
    arguments: list[tuple[str | None, str]]
    nested: str = ""
    """The brackets that are open inside the last argument."""

    @property
    def keyword(self) -> str | None:
        return self.arguments[-1][0]


@dataclass
class Cursor:
    word: str = ""
    """What a completion replaces: the name so far, or all of a string so far."""
    quote: str = ""
    in_comment: bool = False
    call: Call | None = None
    line: str = ""
    """The cursor's line up to the word."""


@dataclass
class _Bracket:
    mark: str
    callee: str | None
    cuts: list[int] = field(default_factory=list)


def locate(before: str) -> Cursor:
    """Read the text that precedes the cursor."""
    cursor, indent = Cursor(word=re.split(r"\W", before[-200:])[-1]), 0
    opened: list[_Bracket] = []
    for match in _TOKEN.finditer(before):
        token, at_end = match[0], match.end() == len(before)
        if token[0] == "\n":
            # As for the parser, a bracket left open ends with the next line that is not indented under it.
            if not opened or (len(token) - 1 <= indent and before[match.end() : match.end() + 1] not in tuple(")]}\n")):
                opened, indent = [], len(token) - 1
        elif token[0] == "#":
            cursor.in_comment = at_end
        elif token[0] in "\"'":
            if at_end and not (match[1] or match[2]):
                cursor.quote, cursor.word = token[0], token[1:]
        elif token in "([{":
            callee = _CALLEE.search(before[max(0, match.start() - 100) : match.start()].rpartition("\n")[2])
            called = callee[2] if callee and token == "(" and not callee[1] and callee[2] != "in" else None
            opened.append(_Bracket(token, called, [match.end()]))
        elif opened and token == ",":
            opened[-1].cuts.append(match.end())
        elif opened:
            opened.pop()

    cursor.line = before[: len(before) - len(cursor.word)].rpartition("\n")[2]
    for depth, bracket in reversed(list(enumerate(opened))):
        if bracket.callee:
            texts = [before[start : end - 1] for start, end in zip(bracket.cuts, [*bracket.cuts[1:], len(before) + 1])]
            arguments = [(found[1], found[2]) for text in texts if (found := _KEYWORD.fullmatch(text))]
            cursor.call = Call(bracket.callee, arguments, "".join(inner.mark for inner in opened[depth + 1 :]))
            break
    return cursor


def plain_value(text: str) -> Any:
    """The string, number or bool that `text` spells, or `None`."""
    text = text.strip()
    if re.fullmatch(r"""r?"[^"\\\n]*"|r?'[^'\\\n]*'|r"[^"\n]*[^"\\\n]"|True|False|[1-9][0-9]{0,18}""", text):
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError):
            pass
    return None

"""Split source into logical lines, which are the units of parsing and of recovery."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..limits import Limits
from .mistakes.syntax import Slip
from .source import Source

_INDENT = re.compile(r"(?:[^\S\n]|[\u200b\u2060\ufeff])*")
_TOKEN = re.compile(
    r'''[()\[\]{}\n]|\\\n|\#[^\n]*|"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|["']'''
)
_PLAIN = r"""[^()\[\]{}"'\#\\\n]*"""
_SIMPLE_LINE = re.compile(rf"{_PLAIN}(?:\({_PLAIN}\){_PLAIN})*\n")
"""Most lines: no string, no comment, and no bracket inside another. One match finds the end of such a line."""
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\f"))


class Line(NamedTuple):
    start: int
    end: int
    indent: str
    """Spaces and tabs only."""
    slip: Slip | None = None


def logical_lines(source: Source, limits: Limits) -> Iterator[Line]:
    text = source.text
    position = 0
    while position < len(text):
        start, indent = _indentation(text, position)
        is_magic_line = text.startswith("%%hndl", start) and not text[:start].strip()
        if is_magic_line or text.startswith(("#", "\n"), start):
            end = _end_of_line(text, start)
        elif start < len(text):
            end, slip = _scan(source, start, len(indent), limits)
            yield Line(start, end, indent, slip)
        else:
            return
        position = end + 1


def _indentation(text: str, position: int) -> tuple[int, str]:
    """Where the line's code starts, and its indentation. A space of any kind counts as a plain one."""
    match = _INDENT.match(text, position)
    assert match
    return match.end(), match[0] and re.sub(r"[^\t]", " ", match[0].translate(_INVISIBLE))


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _scan(source: Source, start: int, indent: int, limits: Limits) -> tuple[int, Slip | None]:
    """Find where the logical line ends. Faults other than an unclosed bracket are left to the parser."""
    text = source.text
    if simple := _SIMPLE_LINE.match(text, start):
        return simple.end() - 1, None
    opened: list[int] = []  # the offsets of the open brackets
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if token in _CLOSERS:
            opened.append(match.start())
            if len(opened) > limits.max_bracket_depth:
                raise limits.exceeded("max_bracket_depth", "brackets nest too deeply", source.span(*match.span()))
        elif token == "\n" and not opened:
            return match.start(), None
        elif token in ("'", '"'):  # a quote that is never closed
            return _end_of_line(text, match.start()), None
        elif token in _CLOSERS.values():
            expected = _CLOSERS[text[opened.pop()]] if opened else None
            if token != expected:
                return _end_of_line(text, match.start()), None
    if not opened:
        return len(text), None
    return _unclosed(text, start, indent, opened)


def _unclosed(text: str, start: int, indent: int, opened: list[int]) -> tuple[int, Slip]:
    # The statement is taken to stop before the next line that is not indented under it.
    end = _end_of_line(text, opened[0])
    while end < len(text):
        following, deeper = _indentation(text, end + 1)
        if len(deeper) <= indent:
            break
        end = _end_of_line(text, following)
    missing = "".join(_CLOSERS[text[at]] for at in reversed(opened) if at < end)

    # The brackets go before a closing comment, and before the colon of a header.
    code_end = end
    for match in _TOKEN.finditer(text, start, end):
        if match[0].startswith("#") and match.end() == end:
            code_end = match.start()
    code = text[start:code_end].rstrip().removesuffix(":")
    at = opened[0] - start
    message = f"this {text[opened[0]]} is never closed"
    return end, Slip(message, at, at + 1, f"add the missing {missing}", missing, elsewhere=(len(code), len(code)))

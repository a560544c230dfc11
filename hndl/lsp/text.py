"""A document's text, and positions in it as the protocol counts them.

pygls has a class for this, but it also ends a line at a form feed or U+2028, where no editor does.
"""

from __future__ import annotations

import re

from lsprotocol import types as lsp

from ..caching import cached_property
from ..editor.replies import TextRange
from ..text import with_unix_lines

_LINE_END = re.compile(r"\r\n?|\n")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_BYTE_ORDER_MARK = "\ufeff"
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
"""For each way in which a client may count columns: Python's codec, and the bytes in one unit."""


class Text:
    """`raw` is the editor's text. `plain` is what HNDL reads: it has Unix line ends, and no byte order mark."""

    def __init__(self, raw: str, encoding: str) -> None:
        self.raw = _LONE_SURROGATE.sub("\ufffd", raw)  # which is as long in each encoding, and can be encoded
        self._encoding = encoding
        self._codec, self._unit = _UNITS[encoding]

    @cached_property
    def plain(self) -> str:
        return with_unix_lines(self.raw)

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE_END.split(self.raw)

    def edited(self, change: lsp.TextDocumentContentChangeEvent) -> Text:
        if isinstance(change, lsp.TextDocumentContentChangeWholeDocument):
            return Text(change.text, self._encoding)
        start = self._offset(change.range.start)
        end = self._offset(change.range.end)
        return Text(self.raw[:start] + change.text + self.raw[end:], self._encoding)

    def split_at(self, position: lsp.Position) -> tuple[str, str]:
        """The plain text before and after a position."""
        before = with_unix_lines(self.raw[: self._offset(position)])
        return before, self.plain[len(before) :]

    def _offset(self, position: lsp.Position) -> int:
        """A position beyond its line means the line's end, and one beyond the last line the text's."""
        if position.line >= len(self._lines):
            return len(self.raw)
        starts = [0, *(end.end() for end in _LINE_END.finditer(self.raw))]
        head = self._lines[position.line].encode(self._codec)[: position.character * self._unit]
        return starts[position.line] + len(head.decode(self._codec, errors="ignore"))

    def position(self, line: int, column: int) -> lsp.Position:
        """From a line and a column of the plain text, which count from 1."""
        index = min(line, len(self._lines)) - 1
        if index == 0 and self.raw.startswith(_BYTE_ORDER_MARK):
            column += 1
        return lsp.Position(index, self._width(self._lines[index][: column - 1]))

    def end_of(self, line: int) -> lsp.Position:
        """Lines count from 1 here too."""
        return lsp.Position(line - 1, self._width(self._lines[line - 1]))

    def range(self, place: TextRange) -> lsp.Range:
        return lsp.Range(self.position(place.line, place.column), self.position(place.end_line, place.end_column))

    def range_before(self, before: str, length: int) -> lsp.Range:
        """That of the last characters of `before`, which is how the plain text starts."""
        line = before.count("\n") + 1
        column = len(before.rpartition("\n")[2]) + 1
        return self.range(TextRange(line, column - length, line, column))

    def with_own_line_ends(self, insertion: str) -> str:
        first = _LINE_END.search(self.raw)
        return insertion.replace("\n", first[0]) if first else insertion

    def _width(self, text: str) -> int:
        return len(text) if text.isascii() else len(text.encode(self._codec)) // self._unit

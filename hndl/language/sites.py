"""Where a call and its arguments stand in a config's text."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import Span
from ..graph import Site, Written
from . import syntax_tree as s
from .source import Source


class TextSite(Site):
    """Only a diagnostic or a fix needs the spans inside a call, so they are made on demand."""

    __slots__ = ("_source", "_base", "_node")
    editable = True

    def __init__(self, call: Span, statement: Span | None, source: Source, base: int, node: s.Call) -> None:
        """`base` is the offset of the logical line that holds `node`."""
        super().__init__(call, statement)
        self._source = source
        self._base = base
        self._node = node

    @property
    def name(self) -> Span:
        return self._span(self._node.callee.start, self._node.callee.end)

    @property
    def parts(self) -> Mapping[str, Written]:
        return {name: self.place(positions) for name, positions in self.positions.items()}

    def place(self, positions: range) -> Written:
        keyword, first = self._node.arguments[positions[0]]
        _, last = self._node.arguments[positions[-1]]
        keyword_span = self._span(keyword.start, keyword.end) if keyword else None
        return Written(self._span(first.start, last.end), keyword_span)

    def _span(self, start: int, end: int) -> Span:
        return self._source.span(self._base + start, self._base + end)

"""Remedies for a call with more values by position than its operator takes.

`conv(3, 16, 3)` may be PyTorch's (in, out, kernel) or have a stride of 3. Both readings resolve, so only the input's
real size can choose between them, and that is known after solving.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import Diagnostic, Edit, Fix, Span
from ...operator.arguments import BadValue
from ...operator.declaration import Operator
from ...shapes import Shape, format_shape
from ...text import listing
from ..source import Source
from ..tensors import describe

_MOST_NAMED = 2
"""Past stride and padding, libraries disagree about the order."""


class _Naming(NamedTuple):
    """The values that are left over, written as keyword arguments."""

    texts: list[str]
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Surplus:
    operator: Operator
    values: Sequence[object]
    spans: Sequence[Span | None]
    keywords: Collection[str]
    source: Source | None
    problem: Diagnostic

    def diagnostic(self, shape: Shape | None) -> Diagnostic:
        """The problem, with the remedies that suit an input of this shape."""
        first = self.values[0]
        last = self.values[-1]
        sizes = self._input_sizes(shape)
        may_give_input_size = (
            type(first) is int and self._reads_input_size() and (len(self.values) > 1 or not self._room)
        )

        found = []
        notes: tuple[str, ...] = ()
        if may_give_input_size and (not sizes or first in sizes):
            found.append(self._drop_first(is_sure=bool(sizes)))
        if naming := self._named(dropped=0):
            found.append(self._write_keywords(naming, is_second=bool(found)))
        elif may_give_input_size and not found:
            if last in sizes and len(self.values) == self._room + 1:
                text = f"leave out the last, {last}: the input's size is inferred"
                found.append(Fix(text, self._without(len(self.values) - 1)))
            elif not self._collides:
                notes = (f"the input is {format_shape(shape)}, whose size is not {first}",)
                found.append(Fix(f"if {first} was meant as the input's size, leave it out, and check the layer before"))

        if found and (sizes or not self._collides):
            remedy = found[0].title
        elif self._collides:
            remedy = "keep one"
        else:
            remedy = self.operator.hints.get("*", f"its form is {self.operator.signature}")
        span = self.problem.span
        if may_give_input_size and first in sizes:
            span = self.spans[0] or span
        fixes = tuple(fix for fix in found if fix.edits)
        return replace(self.problem, span=span, help=remedy, notes=notes, fixes=fixes)

    def _drop_first(self, is_sure: bool) -> Fix:
        first = self.values[0]
        title = f"leave out the first, {first}" if is_sure else f"if {first} is the input's size, leave it out"
        edits: tuple[Edit, ...] = ()
        if rest := self._named(dropped=1):
            edits = (*self._without(0), *rest.edits)
            if rest.texts:
                title += f", and write {listing(rest.texts)}"
        return Fix(f"{title}: unlike in PyTorch, the input's size is inferred", edits)

    def _write_keywords(self, naming: _Naming, is_second: bool) -> Fix:
        positional = self.operator.positional
        allowed = f"only {listing(positional)}" if positional else "nothing"
        verb = "or write" if is_second else "write"
        return Fix(f"{verb} {listing(naming.texts)}: {allowed} can go by position", naming.edits)

    @property
    def _room(self) -> int:
        return room(self.operator, self.keywords)

    @property
    def _collides(self) -> bool:
        """Whether a keyword has taken an argument that could go by position."""
        return self._room < len(self.operator.positional)

    def _reads_input_size(self) -> bool:
        operator = self.operator
        return bool(operator.injected) or any(arg.inferable and not arg.positional for arg in operator.args.values())

    def _input_sizes(self, shape: Shape | None) -> list[object]:
        """The input's channels or features; either, where the pattern does not say. Empty while they are unknown."""
        if not shape:
            return []
        head = self.operator.pattern.inputs[0].head
        sizes: list[object]
        if not head:
            sizes = [shape[1], shape[-1]]
        elif len(head) > 1 and (head[1].symbol or "").startswith("C"):
            sizes = [shape[1]]
        else:
            sizes = [shape[-1]]
        return [] if None in sizes else sizes

    def _named(self, dropped: int) -> _Naming | None:
        """Give the values that are left over the keywords that come next, if they suit them."""
        extra = range(dropped + self._room, len(self.values))
        args = {key: arg for key, arg in self.operator.args.items() if not arg.positional and not arg.inferable}
        args.pop("input_count", None)  # the call's tensors decide it
        if extra and (self._collides or len(extra) > min(len(args), _MOST_NAMED)):
            return None
        words = []
        edits = []
        for index, (name, arg) in zip(extra, args.items()):
            value = self.values[index]
            span = self.spans[index]
            try:
                arg.convert(value)
            except BadValue:
                return None
            if name in self.keywords or (arg.type is float and type(value) is not float):
                return None
            if arg.type is bool and index != extra[0]:
                return None
            written = self.source.covered(span) if self.source and span else describe(value)
            words.append(f"{name}={written}")
            if span:
                edits.append(Edit(span, words[-1]))
        return _Naming(words, tuple(edits))

    def _without(self, index: int) -> tuple[Edit, ...]:
        """The edit that removes one value, with its comma."""
        span, following = (*self.spans, None)[index : index + 2]
        if span and following:
            span = span._replace(end_line=following.line, end_column=following.column)
        elif span and index and (previous := self.spans[index - 1]):
            span = span._replace(line=previous.end_line, column=previous.end_column)
        elif span and self.source:  # the only value: a comma may follow it
            rest = self.source.lines[span.end_line - 1][span.end_column - 1 :]
            span = span._replace(end_column=span.end_column + len(rest) - len(rest.lstrip(", ")))
        return (Edit(span, ""),) if span else ()


def room(operator: Operator, keywords: Collection[str]) -> int:
    """How many values a call with these keywords can pass by position."""
    return next((i for i, name in enumerate(operator.positional) if name in keywords), len(operator.positional))

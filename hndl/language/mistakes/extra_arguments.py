"""Remedies for a call with more values by position than its operator takes.

`conv(3, 16, 3)` may be PyTorch's (in, out, kernel) or have a stride of 3. Both readings resolve, so only the input's
real size can choose between them, and that is known after solving.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...errors import Diagnostic, Edit, Fix, Span
from ...operator.arguments import BadValue
from ...operator.declaration import Operator
from ...shapes import Shape, format_shape
from ...text import listing
from ..source import Source
from ..tensors import describe

_MOST_NAMED = 2
"""Past stride and padding, libraries disagree about the order."""


@dataclass(frozen=True)
class Surplus:
    operator: Operator
    values: Sequence[Any]
    spans: Sequence[Span | None]
    keywords: Collection[str]
    source: Source | None
    problem: Diagnostic

    def diagnostic(self, shape: Shape | None) -> Diagnostic:
        """The problem, with the remedies that suit an input of this shape."""
        first, sizes = self.values[0], self._input_sizes(shape)
        habit = type(first) is int and self._reads_input_size() and (len(self.values) > 1 or not self._room)
        named, found, notes = self._named(0), [], tuple[str, ...]()
        if habit and (not sizes or first in sizes):
            why = "unlike in PyTorch, the input's size is inferred"
            text = f"leave out the first, {first}" if sizes else f"if {first} is the input's size, leave it out"
            rest = self._named(1)
            also = f", and write {listing(rest[0])}" if rest and rest[0] else ""
            found.append(Fix(f"{text}{also}: {why}", (*self._without(0), *rest[1]) if rest else ()))
        if named:
            only = f"only {listing(self.operator.positional)} can" if self.operator.positional else "nothing can"
            found.append(Fix(f"{'or ' * bool(found)}write {listing(named[0])}: {only} go by position", named[1]))
        elif habit and not found and self.values[-1] in sizes and len(self.values) == self._room + 1:
            text = f"leave out the last, {self.values[-1]}: the input's size is inferred"
            found.append(Fix(text, self._without(len(self.values) - 1)))
        elif habit and not found and not self._collides:
            notes = (f"the input is {format_shape(shape)}, whose size is not {first}",)
            found.append(Fix(f"if {first} was meant as the input's size, leave it out, and check the layer before"))
        general = (
            "keep one" if self._collides else self.operator.hints.get("*", f"its form is {self.operator.signature}")
        )
        remedy = found[0].title if found and (sizes or not self._collides) else general
        span = (habit and first in sizes and self.spans[0]) or self.problem.span
        fixes = tuple(fix for fix in found if fix.edits)
        return replace(self.problem, span=span, help=remedy, notes=notes, fixes=fixes)

    @property
    def _room(self) -> int:
        return room(self.operator, self.keywords)

    @property
    def _collides(self) -> bool:
        return self._room < len(self.operator.positional)

    def _reads_input_size(self) -> bool:
        operator = self.operator
        return bool(operator.injected) or any(arg.inferable and not arg.positional for arg in operator.args.values())

    def _input_sizes(self, shape: Shape | None) -> list[Any]:
        """The input's channels or features; either, where the pattern does not say. Empty while they are unknown."""
        port = self.operator.pattern.inputs[0]
        channels = len(port.head) > 1 and (port.head[1].symbol or "").startswith("C")
        sizes = [shape[axis] for axis in ((1,) if channels else (-1,) if port.head else (1, -1))] if shape else []
        return [] if None in sizes else sizes

    def _named(self, dropped: int) -> tuple[list[str], tuple[Edit, ...]] | None:
        """Give the values that are left over the keywords that come next, if they suit them."""
        extra = range(dropped + self._room, len(self.values))
        args = {key: arg for key, arg in self.operator.args.items() if not arg.positional and not arg.inferable}
        if extra and (self._collides or len(extra) > min(len(args), _MOST_NAMED)):
            return None
        words, edits = [], []
        for index, (name, arg) in zip(extra, args.items()):
            value, span = self.values[index], self.spans[index]
            try:
                arg.convert(value)
            except BadValue:
                return None
            if name in self.keywords or (arg.type is float and type(value) is not float):
                return None
            if arg.type is bool and index != extra[0]:
                return None
            words.append(f"{name}={self.source.covered(span) if self.source and span else describe(value)}")
            edits += [Edit(span, words[-1])] if span else []
        return words, tuple(edits)

    def _without(self, index: int) -> tuple[Edit, ...]:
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

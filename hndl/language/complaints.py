"""Word what is wrong with a call's tensors and arguments, with a fix where there is one."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..errors import CertainFix, Diagnostic, Edit, Fix, Span
from ..graph import Site
from ..operator.arguments import BadValue
from ..operator.declaration import Operator
from ..text import count, listing, shorten
from . import edits
from .mistakes.extra_arguments import Surplus
from .mistakes.floats import Calculation, integer_remedy
from .mistakes.other_libraries import keyword_meant
from .passed import Passed
from .sizes import FreeSize
from .source import Source
from .tensors import Tensor, Value, contents, describe, is_tensor

_LITERAL = re.compile(r"""["'].*["']|[\d.]+(?:[eE]\d+)?""")
_INTEGER_TYPES = (int, "pair", "triple", "ints")


class Complaints:
    """The problems of one call. `Binding` does the matching that finds them.

    Attributes:
        tensors: By port. The first port is missing if it is to get the current tensor.
        positions: Where each port, argument and option is written. The site gets these too.
        surplus: What to say about too many values by position.
    """

    def __init__(self, operator: Operator, passed: list[Passed], site: Site, source: Source | None) -> None:
        self._operator = operator
        self._passed = passed
        self._site = site
        self._source = source
        self._calculations: dict[str, Calculation] = {}
        self.problems: list[Diagnostic] = []
        self.tensors: dict[str, Tensor] = {}
        self.surplus: Surplus | None = None
        self.positions: dict[str, range] = {}
        site.positions = self.positions

    def _fail(
        self, code: str, message: str, remedy: str, span: Span | None, *changes: Edit, certain: bool = False
    ) -> None:
        kind = CertainFix if certain else Fix
        fixes = (kind(remedy, changes),) if changes else ()
        self.problems.append(Diagnostic(code, message, span or self._site.call, help=remedy, fixes=fixes))

    def _respell(self, message: str, name: str, better: str) -> None:
        """Put `better` in the place of a value. A variable stays, since other calls may pass other values in it."""
        span = self._value_span(name)
        text = self._text_at(span)
        if span and _LITERAL.fullmatch(text):
            self._fail("E_ARGUMENT", message, f"write {better}", span, Edit(span, better), certain=True)
        elif text:
            self._fail("E_ARGUMENT", message, f"make {shorten(text)} {better}", span)
        else:
            self._fail("E_ARGUMENT", message, f"write {better}", span)

    def _value_span(self, name: str) -> Span | None:
        place = self._site.place(self.positions[name]) if name in self.positions else None
        return place.value if place else None

    def _span_of(self, item: Passed) -> Span | None:
        place = item.place(self._site)
        return place.value if place else None

    def _text_at(self, span: Span | None) -> str:
        return self._source.covered(span) if self._source and span else ""

    def _removal(self, name: str) -> tuple[Edit, ...]:
        if self._source is None:
            return ()
        return edits.set_arguments(self._source, self._site, {name: None}, self.tensors)

    def _too_many_tensors(self, tensors: list[Passed], most: int) -> None:
        operator = self._operator
        extra = tensors[most:]
        optional = [port.name for port in operator.pattern.inputs if port.optional]
        changes = []
        if most == 1 and all(item.value is tensors[0].value for item in extra):  # as in attention(h, h, h)
            remedy = "pass it once"
            if len(extra) <= len(optional):
                remedy += f", or again as {optional[0]}="
            if hint := operator.hints.get("*"):
                remedy += f"; {hint}"
            kept = self._span_of(tensors[0])
            last = self._span_of(extra[-1])
            if kept and last:
                changes.append(Edit(last._replace(line=kept.end_line, column=kept.end_column), ""))
        elif len(extra) <= len(optional):
            remedy = f"pass {listing([f'{name}=' for name in optional], 'or')} by keyword, after the arguments"
        else:
            remedy = operator.hints.get("*", "join tensors with concat or add first")
        message = f"{operator.alias} takes {count(most, 'tensor')} by position, but gets {len(tensors)}"
        self._fail("E_BINDING", message, remedy, self._span_of(extra[0]), *changes)

    def _too_many_values(self, values: list[Passed], most: int, keywords: list[str], bound_ports: list[str]) -> None:
        operator = self._operator
        if late := next((item for item in values if is_tensor(item.value)), None):
            self._late_tensor(late, is_last=late is values[-1], taken=[*keywords, *bound_ports])
            return
        message = f"{operator.alias} takes {count(most, 'value')} by position, not {len(values)}"
        if most < len(operator.positional):
            message = f"{operator.alias} gets {operator.positional[most]} twice, by position and by keyword"
        spans = [self._span_of(item) for item in values]
        problem = Diagnostic("E_ARGUMENT", message, spans[most] or self._site.call)
        self.surplus = Surplus(operator, [item.value for item in values], spans, keywords, self._source, problem)
        self.problems.append(problem)

    def _late_tensor(self, late: Passed, *, is_last: bool, taken: list[str]) -> None:
        """A tensor after the arguments is either the first input, or another that lacks its keyword."""
        first, *others = self._operator.pattern.inputs
        span = self._span_of(late)
        text = self._text_at(span)
        free = [port for port in others if port.name not in taken]
        likely = [port for port in free if port.name in text] or free

        remedy = f"put it first, as in {self._operator.alias}({text if text.isidentifier() else 'h'}, ...)"
        changes = []
        if likely:
            port = likely[0]
            if port.name in text or first.name in taken or not port.optional:
                remedy = f"pass it by keyword: {port.name}={shorten(text) or '...'}"
                if span and is_last:
                    changes.append(Edit(span, f"{port.name}={text}"))
            else:
                remedy += f", or pass it as {port.name}="
        self._fail("E_BINDING", "a tensor follows the arguments", remedy, span, *changes)

    def _too_few_tensors(self, required: list[str]) -> None:
        """As in `add(h)`, which probably means the current tensor and `h`."""
        alias = self._operator.alias
        later_ports = required[1:]
        spans = [span for name in self.tensors if (span := self._value_span(name))]
        texts = [self._text_at(span) for span in spans]
        shown = texts if len(texts) == len(later_ports) else later_ports
        keywords = ", ".join(f"{port}={text}" for port, text in zip(later_ports, shown))
        remedy = (  # the fix makes the first of the two
            f"let the current tensor be the first, {alias}({keywords}), "
            f"or name them all: {alias}({', '.join(['h', *shown])})"
        )
        message = f"{alias} needs {len(required)} tensors, but gets {len(self.tensors) or 'none'}"
        changes = [Edit(span, f"{port}={text}") for port, span, text in zip(later_ports, spans, texts)]
        self._fail("E_BINDING", message, remedy, None, *changes)

    def _bad_value(self, name: str, value: Value, error: BadValue) -> None:
        operator = self._operator
        arg = operator.args[name]
        span = self._value_span(name)
        message = f"{name} of {operator.alias} must be {error.expected}, not {describe(value)}"
        wants_integers = arg.type in _INTEGER_TYPES
        if wants_integers and name in self._calculations and span:
            remedy, better = integer_remedy(self._text_at(span), value, self._calculations[name])
            fixes = (Fix(f"write {shorten(better)}", (Edit(span, better),)),) if better else ()
            self.problems.append(Diagnostic("E_ARGUMENT", message, span, help=remedy, fixes=fixes))
        elif error.better:
            self._respell(message, name, error.better)
        elif (free := next((part for part in contents(value) if isinstance(part, FreeSize)), None)) is not None:
            message = f"{name} of {operator.alias} cannot depend on {free}, which is free"
            self._fail("E_ARGUMENT", message, "give that axis a fixed size, or pool over it", span)
        elif is_tensor(value):
            self._fail("E_BINDING", message, f"tensors come first, as in {operator.alias}(h, ...)", span)
        elif arg.inferable and value in (-1, 0) and self._source:
            self._fail("E_ARGUMENT", message, f"leave {name} out to have it inferred", span, *self._removal(name))
        elif wants_integers and isinstance(value, tuple) and float in map(type, value):
            self._fail("E_ARGUMENT", message, "calculate each size from integers, and divide with //", span)
        else:
            remedy = f"{name}: {arg.help}"
            if arg.choices:
                remedy = f"write one of those; {remedy}"
            self._fail("E_ARGUMENT", message, operator.hints.get(f"{name}=", remedy), span)

    def _unknown_keyword(self, name: str, value: Value, given: Mapping[str, Value]) -> None:
        site = self._site
        # `better` is the keyword that was meant, or empty if the argument should go, or `None` if nobody knows.
        remedy, better = keyword_meant(name, value, self._operator, given)
        place = site.place(self.positions[name]) if name in self.positions else None
        span = place.keyword if place else None
        changes: tuple[Edit, ...] = ()
        if better and span:
            changes = (Edit(span, better),)
        elif better == "" and self._source:
            places = [place for item in self._passed if (place := item.place(site))]
            changes = edits.drop_keyword(site, places, name)
            if name == "activation" and value not in (None, "linear"):  # Keras's way to add a layer
                changes = (*changes, *edits.append_call(site, value)) if str(value).isidentifier() else ()
        certain = bool(better) or name != "activation"  # which becomes a call that may not exist
        message = f"{self._operator.alias} has no argument {name}"
        self._fail("E_ARGUMENT", message, remedy, span, *changes, certain=certain)

"""Match what one call passes to its operator's ports, arguments and options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import Options, Site, Written
from ..limits import Limits
from ..operator.arguments import BadValue
from ..operator.declaration import Operator
from ..spelling import closest
from ..text import count, did_you_mean, listing, shorten
from ..values import literal
from . import edits
from .mistakes.extra_arguments import Surplus, room
from .mistakes.floats import Calculation, integer_remedy
from .mistakes.other_libraries import keyword_meant
from .options import READERS
from .source import Source
from .tensors import Tensor, describe, is_tensor

_LITERAL = re.compile(r"""["'].*["']|[\d.]+(?:[eE]\d+)?""")
_INTEGER_TYPES = (int, "pair", "triple", "ints")


class Passed(NamedTuple):
    """One thing between a call's parentheses."""

    keyword: str | None
    value: Any
    where: Written | None = None
    calculation: Calculation | None = None


class Binding:
    """The outcome of matching. `problems` lists what is wrong; the rest holds whatever did fit."""

    def __init__(
        self, operator: Operator, passed: list[Passed], site: Site, source: Source | None, limits: Limits
    ) -> None:
        self.operator, self.source, self.limits = operator, source, limits
        self.problems: list[Diagnostic] = []
        self.tensors: dict[str, Tensor] = {}
        self.args: dict[str, Any] = {}
        self.policy: str | None = None
        self.options = Options()
        self.by_position: tuple[str, ...] = ()
        self.surplus: Surplus | None = None
        self._parts: dict[str, Written] = {}
        self._places = [item.where for item in passed if item.where]
        self._calculations: dict[str, Calculation] = {}
        self.site = Site(site.call, site.name, self._parts, site.statement, site.editable)

        given = self._name_everything(passed)
        self._ports(given)
        policy = given.pop("policy", None)
        for name, value in given.items():
            if name in operator.args:
                self._argument(name, value)
            elif name in READERS:
                self._option(name, value)
            elif name != "name":
                self._unknown_keyword(name, value, given)
        self.written = tuple(name for name in operator.args if name in given)
        if policy is not None:
            self._policy(policy)
        if not self.problems:
            self._complete()

    @cached_property
    def ports(self) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """The call's inputs, its outputs, and whether it gives those as a tuple."""
        operator, args = self.operator, self.args
        return tuple(operator.input_ports(args)), tuple(operator.output_ports(args)), operator.returns_tuple(args)

    def _fail(
        self, code: str, message: str, remedy: str, span: Span | None, *changes: Edit, certain: bool = False
    ) -> None:
        kind = CertainFix if certain else Fix
        fixes = (kind(remedy, changes),) if changes else ()
        self.problems.append(Diagnostic(code, message, span or self.site.call, help=remedy, fixes=fixes))

    def _respell(self, message: str, name: str, better: str) -> None:
        """Put `better` in the place of a value. A variable stays, since other calls may pass other values in it."""
        span = self._value_span(name)
        text = self.source.covered(span) if self.source and span else ""
        if span and _LITERAL.fullmatch(text):
            self._fail("E_ARGUMENT", message, f"write {better}", span, Edit(span, better), certain=True)
        else:
            self._fail("E_ARGUMENT", message, f"make {shorten(text)} {better}" if text else f"write {better}", span)

    def _value_span(self, name: str) -> Span | None:
        return self._parts[name].value if name in self._parts else None

    def _name_everything(self, passed: list[Passed]) -> dict[str, Any]:
        """Give each positional value its name: leading tensors go to the ports, and the rest to arguments."""
        operator, ports = self.operator, self.operator.pattern.inputs
        positional = [item for item in passed if item.keyword is None]
        first = positional[0].value if positional else None
        if ports[0].variadic and isinstance(first, tuple | list) and first and all(map(is_tensor, first)):
            positional[:1] = [Passed(None, tensor) for tensor in first]
        leading = next((i for i, item in enumerate(positional) if not is_tensor(item.value)), len(positional))
        tensors, values = positional[:leading], positional[leading:]
        required = [f"{ports[0].name}{i}" for i in range(leading)] if ports[0].variadic else _required_ports(operator)
        if leading > len(required):
            self._too_many_tensors(tensors, len(required))

        named = [*zip(required, tensors)]
        keywords = [item.keyword for item in passed if item.keyword]
        if operator.positional_rest:
            if extra := values[len(operator.positional) :]:
                named.append((operator.positional_rest, _gather(extra)))
        elif len(values) > (most := room(operator, keywords)):
            self._too_many_values(values, most, keywords, [name for name, _ in named])
            values = values[:most]
        named += zip(operator.positional, values)
        self.by_position = tuple(name for name, _ in named if name in operator.args)
        given: dict[str, Any] = {}
        for name, item in (*named, *((item.keyword, item) for item in passed if item.keyword)):
            if name in given:
                self._fail("E_ARGUMENT", f"{name} is given twice, by position and by keyword", "keep one", _span(item))
            given[name] = item.value
            if item.where:
                self._parts[name] = item.where
            if item.calculation:
                self._calculations[name] = item.calculation
        return given

    def _text(self, item: Passed) -> str:
        return self.source.covered(item.where.value) if self.source and item.where else ""

    def _too_many_tensors(self, tensors: list[Passed], most: int) -> None:
        operator, extra = self.operator, tensors[most:]
        message = f"{operator.alias} takes {count(most, 'tensor')} by position, but gets {len(tensors)}"
        optional = [port.name for port in operator.pattern.inputs if port.optional]
        kept, last = _span(tensors[most - 1]), _span(extra[-1])
        changes: list[Edit] = []
        if most == 1 and all(item.value is tensors[0].value for item in extra):
            once = f"pass it once, or again as {optional[0]}=" if len(extra) <= len(optional) else "pass it once"
            remedy = "; ".join(filter(None, (once, operator.hints.get("*"))))
            changes += [Edit(last._replace(line=kept.end_line, column=kept.end_column), "")] if kept and last else []
        elif len(extra) <= len(optional):
            remedy = f"pass {listing([f'{name}=' for name in optional], 'or')} by keyword, after the arguments"
        else:
            remedy = operator.hints.get("*", "join tensors with concat or add first")
        self._fail("E_BINDING", message, remedy, _span(extra[0]), *changes)

    def _too_many_values(self, values: list[Passed], most: int, keywords: list[str], bound: list[str]) -> None:
        operator = self.operator
        if late := next((item for item in values if is_tensor(item.value)), None):
            self._late_tensor(late, values, [*keywords, *bound])
            return
        message = f"{operator.alias} takes {count(most, 'value')} by position, not {len(values)}"
        if most < len(operator.positional):
            message = f"{operator.alias} gets {operator.positional[most]} twice, by position and by keyword"
        problem = Diagnostic("E_ARGUMENT", message, _span(values[most]) or self.site.call)
        self.surplus = Surplus(
            operator, [item.value for item in values], list(map(_span, values)), keywords, self.source, problem
        )
        self.problems.append(problem)

    def _late_tensor(self, late: Passed, values: list[Passed], bound: list[str]) -> None:
        alias, (first, *others) = self.operator.alias, self.operator.pattern.inputs
        text, span, free = self._text(late), _span(late), [port for port in others if port.name not in bound]
        remedy = f"put it first, as in {alias}({text if text.isidentifier() else 'h'}, ...)"
        port = next((port for port in free if port.name in text), free[0] if free else None)
        changes = []
        if port and (port.name in text or first.name in bound or not port.optional):
            remedy = f"pass it by keyword: {port.name}={shorten(text) or '...'}"
            changes = [Edit(span, f"{port.name}={text}")] if span and late is values[-1] else []
        elif port:
            remedy += f", or pass it as {port.name}="
        self._fail("E_BINDING", "a tensor follows the arguments", remedy, span, *changes)

    def _ports(self, given: dict[str, Any]) -> None:
        """Take the tensors out of `given`. The first port may stay unbound, for the current tensor."""
        operator, first = self.operator, self.operator.pattern.inputs[0]
        names, required = [port.name for port in operator.pattern.inputs], _required_ports(operator)
        if first.variadic:
            numbered = [name for name in given if re.fullmatch(rf"{first.name}\d+", name)]
            number = max(len({*numbered, f"{first.name}0"}), int(operator.args["input_count"].min or 1))
            names = required = [f"{first.name}{index}" for index in range(number)]
            if given.setdefault("input_count", number) != number:
                message = f"input_count is {describe(given['input_count'])}, but the call has {number} tensors"
                self._fail("E_ARGUMENT", message, "leave it out: the call sets it", self._value_span("input_count"))
        missing = [name for name in required[1:] if name not in given]
        for name in names:
            value = given.pop(name, None)
            if is_tensor(value):
                self.tensors[name] = value
            elif value is not None or (name in required and name in self._parts):
                remedy = (
                    "unpack it first: a, b = ..." if isinstance(value, tuple) else "pass an input or a layer's result"
                )
                self._fail(
                    "E_BINDING", f"{name} must be a tensor, not {describe(value)}", remedy, self._value_span(name)
                )
        if missing and not any(map(is_tensor, given.values())) and not self.problems:
            texts = [
                self.source.covered(span) for name in self.tensors if self.source and (span := self._value_span(name))
            ]
            others = texts if len(texts) == len(required) - 1 else required[1:]
            keywords = ", ".join(f"{port}={text}" for port, text in zip(required[1:], others))
            remedy = (
                f"name them all, {operator.alias}({', '.join(['h', *others])}), "
                f"or let the current tensor be the first: {operator.alias}({keywords})"
            )
            message = f"{operator.alias} needs {len(required)} tensors, but gets {len(self.tensors) or 'none'}"
            spans = [(port, self._value_span(name)) for port, name in zip(required[1:], self.tensors)]
            self._fail(
                "E_BINDING", message, remedy, None, *(Edit(s, f"{p}={t}") for (p, s), t in zip(spans, texts) if s)
            )

    def _argument(self, name: str, value: Any) -> None:
        arg, span = self.operator.args[name], self._value_span(name)
        if value is None and arg.inferable:
            return
        try:
            self.args[name] = value = arg.convert(value)
        except BadValue as error:
            self._bad_value(name, value, error)
            return
        for number in value if isinstance(value, tuple) else (value,):
            if type(number) is int and abs(number) > self.limits.max_dimension:
                error_at = span or self.site.call
                self.problems += self.limits.exceeded(
                    "max_dimension", f"{name} is {describe(number)}", error_at
                ).diagnostics
                break

    def _bad_value(self, name: str, value: Any, error: BadValue) -> None:
        operator, span = self.operator, self._value_span(name)
        arg = operator.args[name]
        message = f"{name} of {operator.alias} must be {error.expected}, not {describe(value)}"
        wants_integers = arg.type in _INTEGER_TYPES
        if wants_integers and name in self._calculations and self.source and span:
            remedy, better = integer_remedy(self.source.covered(span), value, self._calculations[name])
            fixes = (Fix(f"write {shorten(better)}", (Edit(span, better),)),) if better else ()
            self.problems.append(Diagnostic("E_ARGUMENT", message, span, help=remedy, fixes=fixes))
        elif error.better:
            self._respell(message, name, error.better)
        elif is_tensor(value):
            self._fail("E_BINDING", message, f"tensors come first, as in {operator.alias}(h, ...)", span)
        elif arg.inferable and value in (-1, 0) and self.source:
            removal = edits.set_arguments(self.source, self.site, {name: None}, self.tensors)
            self._fail("E_ARGUMENT", message, f"leave {name} out to have it inferred", span, *removal)
        elif wants_integers and isinstance(value, tuple) and float in map(type, value):
            self._fail("E_ARGUMENT", message, "calculate each size from integers, and divide with //", span)
        else:
            remedy = f"{'write one of those; ' if arg.choices else ''}{name}: {arg.help}"
            self._fail("E_ARGUMENT", message, operator.hints.get(f"{name}=", remedy), span)

    def _option(self, name: str, value: Any) -> None:
        try:
            self.options = self.options._replace(**{name: READERS[name](value)})
        except HNDLError as error:
            self.problems.append(replace(error.diagnostics[0], span=self._value_span(name) or self.site.call))

    def _unknown_keyword(self, name: str, value: Any, given: Mapping[str, Any]) -> None:
        remedy, better = keyword_meant(name, value, self.operator, given)
        span = self._parts[name].keyword if name in self._parts else None
        changes: tuple[Edit, ...] = (Edit(span, better),) if span and better else ()
        if better == "" and self.source:
            changes = edits.drop_keyword(self.site, self._places, name)
            if name == "activation" and value not in (None, "linear"):
                changes = (*changes, *edits.append_call(self.site, value)) if str(value).isidentifier() else ()
        message = f"{self.operator.alias} has no argument {name}"
        certain = bool(better) or name != "activation"  # which becomes a call that may not exist
        self._fail("E_ARGUMENT", message, remedy, span, *changes, certain=certain)

    def _policy(self, name: Any) -> None:
        operator = self.operator
        if not isinstance(name, str) or name not in operator.policies:
            message = f"{operator.alias} has no policy {describe(name)}"
            if meant := closest(str(name), operator.policies):
                self._respell(message, "policy", literal(meant))
            else:
                remedy = did_you_mean(str(name), operator.policies, f"policies of {operator.alias}")
                self._fail("E_ARGUMENT", message, remedy, self._value_span("policy"))
            return
        self.policy = name
        for argument, value in operator.policies[name].requires.items():
            arg = operator.args[argument]
            if self.args.setdefault(argument, arg.convert(value)) != arg.convert(value):
                message = (
                    f"the policy {name} sets {argument}={literal(value)}, "
                    f"but the call has {argument}={arg.show(self.args[argument])}"
                )
                removal = (
                    edits.set_arguments(self.source, self.site, {argument: None}, self.tensors) if self.source else ()
                )
                remedy = f"remove {argument}, or drop the policy and write its arguments out"
                self._fail("E_POLICY_CONFLICT", message, remedy, self._value_span(argument), *removal)

    def _complete(self) -> None:
        operator = self.operator
        for name, arg in operator.args.items():
            if name not in self.args and arg.required:
                policies = [f'policy="{key}"' for key, policy in operator.policies.items() if name in policy.requires]
                remedy = f"add {listing([f'{name}=...', *policies], 'or')}"
                self._fail("E_ARGUMENT", f"{operator.alias} needs {name}: {arg.describe()}", remedy, None)
        self.args = {**operator.defaults, **self.args}
        if not self.problems and (problem := operator.objection(self.args)):
            marked = [name for name in self.written if re.search(rf"\b{name}\b", problem.message)]
            self.problems.append(replace(problem, span=(marked and self._value_span(marked[0])) or self.site.call))


def _required_ports(operator: Operator) -> list[str]:
    return [port.name for port in operator.pattern.inputs if not port.optional]


def _span(item: Passed) -> Span | None:
    return item.where.value if item.where else None


def _gather(items: list[Passed]) -> Passed:
    """Leftover positional values as one tuple; `reshape((4, 8))` is taken as `reshape(4, 8)`."""
    if len(items) == 1 and isinstance(items[0].value, tuple | list):
        return items[0]
    first, last = _span(items[0]), _span(items[-1])
    where = Written(first._replace(end_line=last.end_line, end_column=last.end_column)) if first and last else None
    return Passed(None, tuple(item.value for item in items), where)

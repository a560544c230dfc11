"""Match what one call passes to its operator's ports, arguments and options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ..errors import CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import NO_OPTIONS, Site, Written
from ..limits import Limits
from ..operator.arguments import BadValue
from ..operator.declaration import Operator
from ..spelling import closest
from ..text import count, did_you_mean, listing, shorten
from ..values import FrozenDict, literal
from . import edits
from .mistakes.extra_arguments import Surplus, room
from .mistakes.floats import Calculation, integer_remedy
from .mistakes.other_libraries import keyword_meant
from .options import READERS
from .sizes import FreeSize
from .source import Source
from .tensors import Tensor, Value, contents, describe, is_tensor

_LITERAL = re.compile(r"""["'].*["']|[\d.]+(?:[eE]\d+)?""")
_INTEGER_TYPES = (int, "pair", "triple", "ints")


class Passed(NamedTuple):
    """One thing between a call's parentheses."""

    keyword: str | None
    value: Value
    positions: range | None = None
    """Which of the call's written arguments it is. It stands for several if they were gathered into a tuple."""
    calculation: Calculation | None = None
    is_unpacked: bool = False
    """Whether it is one of the items of `*items`."""

    def place(self, site: Site) -> Written | None:
        return site.place(self.positions) if self.positions else None


class Ports(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    returns_tuple: bool


class Binding:
    """The outcome of matching. `problems` lists what is wrong; the rest holds whatever did fit.

    Attributes:
        tensors: By port. The first port is missing if it is to get the current tensor.
        args: With the defaults, but without those that are to be inferred.
        written: The arguments that the call spells out.
        positions: Where each port, argument and option is written. The site gets these too.
        surplus: What to say about too many values by position.
    """

    def __init__(
        self,
        operator: Operator,
        passed: list[Passed],
        site: Site,
        source: Source | None,
        limits: Limits,
        inherited: Mapping[str, Value] = FrozenDict(),
    ) -> None:
        """`inherited` has the arguments of the node that this one shares, which need not be written again."""
        self._operator = operator
        self._passed = passed
        self._site = site
        self._source = source
        self._limits = limits
        self._calculations: dict[str, Calculation] = {}
        self.problems: list[Diagnostic] = []
        self.tensors: dict[str, Tensor] = {}
        self.args: dict[str, Value] = {}
        self.policy: str | None = None
        self.options = NO_OPTIONS
        self.by_position: tuple[str, ...] = ()
        self.surplus: Surplus | None = None
        self.positions: dict[str, range] = {}
        site.positions = self.positions

        given = self._name_everything()
        self._take_tensors(given)
        policy = given.pop("policy", None)
        for name, value in given.items():
            if name in operator.args:
                self._argument(name, value)
            elif name in READERS:
                self._option(name, value)
            elif name not in ("name", "share"):
                self._unknown_keyword(name, value, given)
        self.written = tuple([name for name in operator.args if name in given])
        if policy is not None:
            self._apply_policy(policy)
        self.args = {**inherited, **self.args}
        if not self.problems:
            self._complete()

    @cached_property
    def ports(self) -> Ports:
        operator = self._operator
        return Ports(
            inputs=tuple(operator.input_ports(self.args)),
            outputs=tuple(operator.output_ports(self.args)),
            returns_tuple=operator.returns_tuple(self.args),
        )

    @cached_property
    def tensor_indices(self) -> dict[str, int]:
        """For each port, the index of its tensor among the things passed. Only for a call that passed no tuple."""
        indices = {id(item.value): index for index, item in enumerate(self._passed)}
        return {port: indices[id(tensor)] for port, tensor in self.tensors.items()}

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

    def _name_everything(self) -> dict[str, Value]:
        """All that the call passes, by the name of its port, argument or option."""
        named = self._name_positional_values()
        self.by_position = tuple([name for name, _ in named if name in self._operator.args])
        named += [(self._operator.own_name(item.keyword), item) for item in self._passed if item.keyword]
        given: dict[str, Value] = {}
        for name, item in named:
            if name in given:
                keywords = {other.keyword for other in self._passed}
                ways = "as axis and as dim" if keywords >= {"axis", "dim"} else "by position and by keyword"
                message = f"{name} is given twice, {ways}"
                self._fail("E_ARGUMENT", message, "keep one", self._span_of(item))
            given[name] = item.value
            if item.positions:
                self.positions[name] = item.positions
            if item.calculation:
                self._calculations[name] = item.calculation
        return given

    def _name_positional_values(self) -> list[tuple[str, Passed]]:
        """Leading tensors go to the ports, and the rest to the arguments."""
        operator = self._operator
        first_port = operator.pattern.inputs[0]
        positional = [item for item in self._passed if item.keyword is None]
        if first_port.variadic and positional and _is_tuple_of_tensors(positional[0].value):
            positional[:1] = [Passed(None, tensor) for tensor in positional[0].value]
        leading = next((index for index, item in enumerate(positional) if not is_tensor(item.value)), len(positional))
        tensors = positional[:leading]
        values = positional[leading:]

        ports = _required_ports(operator)
        if first_port.variadic:
            ports = [f"{first_port.name}{index}" for index in range(leading)]
        if len(tensors) > len(ports):
            self._too_many_tensors(tensors, len(ports))
        named = list(zip(ports, tensors))

        keywords = [item.keyword for item in self._passed if item.keyword]
        if operator.positional_rest:
            if rest := values[len(operator.positional) :]:
                named.append((operator.positional_rest, _gather(rest)))
        elif len(values) > (most := room(operator, keywords)):
            self._too_many_values(values, most, keywords, bound_ports=[name for name, _ in named])
            values = values[:most]
        return [*named, *zip(operator.positional, values)]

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

    def _take_tensors(self, given: dict[str, Value]) -> None:
        """Move the tensors from `given` to `tensors`. The first port may stay unbound, for the current tensor."""
        operator = self._operator
        if operator.pattern.inputs[0].variadic:
            ports = required = self._numbered_ports(given)
        else:
            ports = [port.name for port in operator.pattern.inputs]
            required = _required_ports(operator)
        lacks_a_tensor = any(name not in given for name in required[1:])

        for name in ports:
            value = given.pop(name, None)
            if is_tensor(value):
                self.tensors[name] = value
            elif value is not None or (name in required and name in self.positions):
                remedy = "pass an input or a layer's result"
                if isinstance(value, tuple):
                    remedy = "unpack it first: a, b = ..."
                message = f"{name} must be a tensor, not {describe(value)}"
                self._fail("E_BINDING", message, remedy, self._value_span(name))
        # A tensor under a wrong keyword gets a better message later.
        if lacks_a_tensor and not self.problems and not any(map(is_tensor, given.values())):
            self._too_few_tensors(required)

    def _numbered_ports(self, given: dict[str, Value]) -> list[str]:
        """The ports of a call of a variadic operator. This also sets `input_count`."""
        stem = self._operator.pattern.inputs[0].name
        numbered = {name for name in given if re.fullmatch(rf"{stem}\d+", name)}
        number = max(len(numbered | {f"{stem}0"}), int(self._operator.args["input_count"].min or 1))
        if given.setdefault("input_count", number) != number:
            message = f"input_count is {describe(given['input_count'])}, but the call has {number} tensors"
            self._fail("E_ARGUMENT", message, "leave it out: the call sets it", self._value_span("input_count"))
        return [f"{stem}{index}" for index in range(number)]

    def _too_few_tensors(self, required: list[str]) -> None:
        """As in `add(h)`, which probably means the current tensor and `h`."""
        alias = self._operator.alias
        later_ports = required[1:]
        spans = [span for name in self.tensors if (span := self._value_span(name))]
        texts = [self._text_at(span) for span in spans]
        shown = texts if len(texts) == len(later_ports) else later_ports
        keywords = ", ".join(f"{port}={text}" for port, text in zip(later_ports, shown))
        remedy = (
            f"name them all, {alias}({', '.join(['h', *shown])}), "
            f"or let the current tensor be the first: {alias}({keywords})"
        )
        message = f"{alias} needs {len(required)} tensors, but gets {len(self.tensors) or 'none'}"
        changes = [Edit(span, f"{port}={text}") for port, span, text in zip(later_ports, spans, texts)]
        self._fail("E_BINDING", message, remedy, None, *changes)

    def _argument(self, name: str, value: Value) -> None:
        arg = self._operator.args[name]
        if value is None and arg.inferable:
            return
        try:
            self.args[name] = value = arg.convert(value)
        except BadValue as error:
            self._bad_value(name, value, error)
            return
        for number in value if isinstance(value, tuple) else (value,):
            if type(number) is int and abs(number) > self._limits.max_dimension:
                span = self._value_span(name) or self._site.call
                self.problems += self._limits.exceeded(
                    "max_dimension", f"{name} is {describe(number)}", span
                ).diagnostics
                break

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

    def _option(self, name: str, value: Value) -> None:
        try:
            self.options = self.options._replace(**{name: READERS[name](value)})
        except HNDLError as error:
            problem = error.diagnostics[0]
            remedy = self._operator.hints.get(f"{name}=", problem.help)
            self.problems.append(replace(problem, span=self._value_span(name) or self._site.call, help=remedy))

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

    def _apply_policy(self, name: Value) -> None:
        operator = self._operator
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
            required = arg.convert(value)
            if self.args.setdefault(argument, required) != required:
                message = (
                    f"the policy {name} sets {argument}={literal(value)}, "
                    f"but the call has {argument}={arg.show(self.args[argument])}"
                )
                remedy = f"remove {argument}, or drop the policy and write its arguments out"
                self._fail("E_POLICY_CONFLICT", message, remedy, self._value_span(argument), *self._removal(argument))

    def _complete(self) -> None:
        """Check for missing arguments, add the defaults, and let the operator validate the whole."""
        operator = self._operator
        for name, arg in operator.args.items():
            if name not in self.args and arg.required:
                policies = [f'policy="{key}"' for key, policy in operator.policies.items() if name in policy.requires]
                remedy = f"add {listing([f'{name}=...', *policies], 'or')}"
                self._fail("E_ARGUMENT", f"{operator.alias} needs {name}: {arg.describe()}", remedy, None)
        self.args = {**operator.defaults, **self.args}
        if not self.problems and (problem := operator.objection(self.args)):
            mentioned = [name for name in self.written if re.search(rf"\b{name}\b", problem.message)]
            span = self._value_span(mentioned[0]) if mentioned else None
            self.problems.append(replace(problem, span=span or self._site.call))


def _required_ports(operator: Operator) -> list[str]:
    return [port.name for port in operator.pattern.inputs if not port.optional]


def _is_tuple_of_tensors(value: Value) -> bool:
    return isinstance(value, tuple | list) and len(value) > 0 and all(map(is_tensor, value))


def _gather(items: list[Passed]) -> Passed:
    """Leftover positional values as one tuple; `reshape((4, 8))` is taken as `reshape(4, 8)`."""
    if len(items) == 1 and isinstance(items[0].value, tuple | list):
        return items[0]
    first = items[0].positions
    last = items[-1].positions
    positions = range(first.start, last.stop) if first and last else None
    return Passed(None, tuple(item.value for item in items), positions)

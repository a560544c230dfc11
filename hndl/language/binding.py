"""Match what one call passes to its operator's ports, arguments and options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..caching import cached_property
from ..errors import HNDLError
from ..graph import NO_OPTIONS, Options, Site
from ..limits import Limits
from ..operator.arguments import BadValue
from ..operator.declaration import Operator
from ..spelling import closest
from ..text import did_you_mean, listing
from ..values import FrozenDict, literal
from .complaints import Complaints
from .mistakes.extra_arguments import room
from .options import READERS
from .passed import Passed
from .source import Source
from .tensors import Value, describe, is_tensor


class Ports(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    returns_tuple: bool


class Match(NamedTuple):
    """What a right call comes to, whichever tensors it is passed. Unlike its `Binding`, it keeps no graph alive."""

    args: dict[str, Value]
    written: tuple[str, ...]
    policy: str | None
    options: Options
    by_position: tuple[str, ...]
    ports: Ports
    positions: Mapping[str, range]
    tensor_indices: Mapping[str, int]
    """For each port, the index of its tensor among the things passed."""


class Binding(Complaints):
    """The outcome of matching. `problems` lists what is wrong; the rest holds whatever did fit.

    Attributes:
        args: With the defaults, but without those that are to be inferred.
        written: The arguments that the call spells out.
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
        super().__init__(operator, passed, site, source)
        self._limits = limits
        self.args: dict[str, Value] = {}
        self.policy: str | None = None
        self.options = NO_OPTIONS
        self.by_position: tuple[str, ...] = ()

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

    def match(self) -> Match:
        """Only for a call that has no problems, and passed no tuple."""
        indices = {id(item.value): index for index, item in enumerate(self._passed)}
        return Match(
            args=self.args,
            written=self.written,
            policy=self.policy,
            options=self.options,
            by_position=self.by_position,
            ports=self.ports,
            positions=self.positions,
            tensor_indices={port: indices[id(tensor)] for port, tensor in self.tensors.items()},
        )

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

    def _option(self, name: str, value: Value) -> None:
        try:
            self.options = self.options._replace(**{name: READERS[name](value)})
        except HNDLError as error:
            problem = error.diagnostics[0]
            remedy = self._operator.hints.get(f"{name}=", problem.help)
            self.problems.append(replace(problem, span=self._value_span(name) or self._site.call, help=remedy))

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

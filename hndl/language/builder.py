"""What both front ends share: the current tensor, node ids, groups and outputs."""

from __future__ import annotations

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import MAX_PROBLEMS, CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import Call, Contract, Graph, Group, Ref, Site, whereabouts
from ..limits import Limits
from ..operator.declaration import Operator
from ..registry import Registry
from ..text import did_you_mean, listing
from ..values import FrozenDict
from . import venues
from .binding import Binding, Passed
from .mistakes.other_libraries import operator_meant
from .source import Source
from .tensors import UNKNOWN, Tensor, describe, is_tensor

UNUSED = "never reaches an output"
_PLAIN = {Tensor, int, float, bool, str}


@dataclass
class _Scope:
    """The top level, or one call of a block."""

    prefix: str = ""
    trainable: bool | None = None
    positions: list[int] = field(default_factory=list)
    unnamed: dict[str, int] = field(default_factory=dict)


class GraphBuilder:
    def __init__(self, contract: Contract, registry: Registry, limits: Limits, source: Source | None = None) -> None:
        self.registry, self.limits, self.source = registry, limits, source
        self.graph = Graph(contract, source=source.text if source else None)
        self.inputs = {name: Tensor(Ref(None, name), self) for name in contract.inputs}
        self.current: Tensor | None = next(iter(self.inputs.values()))
        self._cleared_by = ""
        self._calls: dict[str, Call] = {}
        self._scopes = [_Scope()]
        self._groups: tuple[Group, ...] = ()
        self._keys = itertools.count()
        self._ties: list[tuple[Call, list[str]]] = []
        self._reported: set[tuple[str, Span | None, str]] = set()
        self._errors = 0
        self._bindings: dict[Any, tuple[Binding, dict[str, int]]] = {}

    def report(self, diagnostic: Diagnostic) -> None:
        """Record a problem, once however often a loop or a block reaches its line."""
        key = (diagnostic.code, diagnostic.span, "" if self._groups else diagnostic.message)
        if key not in self._reported and self._errors < MAX_PROBLEMS:
            self._reported.add(key)
            if diagnostic.severity == "error":
                self._errors += 1
            self.graph.diagnostics.append(replace(diagnostic, notes=(*diagnostic.notes, *whereabouts(self._groups))))

    def has_room_for(self, code: str, span: Span) -> bool:
        """Whether `report` would keep a problem here. If not, the work of finding its remedy can be saved."""
        return self._errors < MAX_PROBLEMS and (code, span, "") not in self._reported

    def lose_current(self) -> None:
        self.current = Tensor(None, self, vague=True)

    def produced(self, value: Any, by: str, span: Span) -> None:
        """Make a call's result current, or clear the current tensor if it is a tuple."""
        if is_tensor(value):
            self.current = value
        elif value is UNKNOWN:
            self.lose_current()
        elif isinstance(value, tuple) and any(map(is_tensor, value)):
            self.current, self._cleared_by = None, f"{by} (line {span.line})"

    def take_current(self, alias: str, span: Span) -> Tensor:
        if self.current is None:
            message = f"{alias} has no current tensor: {self._cleared_by} returned a tuple"
            remedy = f"unpack the tuple and pass the part that you mean, as in {alias}(a)"
            self.report(Diagnostic("E_CURRENT", message, span, help=remedy))
        return Tensor(None, self) if self.current is None else self.current

    def call(self, alias: str, passed: list[Passed], site: Site, blocks: Iterable[str] = ()) -> Any:
        """Add a node, and return its tensor or tuple of tensors."""
        if alias not in self.registry:
            wanted = self.has_room_for("E_OPERATOR", site.name)
            problems = [self._no_operator(alias, passed, site, blocks)] if wanted else []
            return self.failed_call(alias, passed, site, problems)
        if any(item.value is UNKNOWN for item in passed):
            return self.failed_call(alias, passed, site)
        try:
            operator = self.registry[alias]
        except HNDLError as error:
            return self.failed_call(alias, passed, site, [replace(error.diagnostics[0], span=site.name)])
        bound, tensors = self._bind(operator, passed, site)
        if bound.problems:
            failed = self.failed_call(alias, passed, site, bound.problems)
            if bound.surplus:  # its remedy is worked out after solving, when the input's shape is known
                self.graph.hindsight[self.graph.calls[-1].id, bound.surplus.problem.message] = bound.surplus.diagnostic
            return failed

        ports, outputs, several = bound.ports
        if ports[0] not in tensors:
            implicit = self.take_current(alias, site.call)
            if implicit.ref and implicit.ref.node and any(implicit is tensor for tensor in tensors.values()):
                message = f"{alias} gets the same tensor twice, because the one that it is passed is also current"
                remedy = f"name its first input, as in {alias}(h, ...)"
                self.report(Diagnostic("E_BINDING", message, site.call, help=remedy, severity="warning"))
            tensors[ports[0]] = implicit
        options = bound.options
        if options.trainable is None and self._scopes[-1].trainable is not None:
            options = options._replace(trainable=self._scopes[-1].trainable)
        inputs = {port: tensors[port].ref for port in ports if port in tensors}
        call = Call(
            "", alias, operator, dict(bound.args), bound.written, inputs, outputs, bound.policy, options, bound.site,
            by_position=bound.by_position,
        )  # fmt: skip
        self._add(call, passed)
        if options.tie:
            self._ties.append((call, [scope.prefix for scope in reversed(self._scopes)]))
        results = [Tensor(Ref(call.id, port), self) for port in outputs]
        result = tuple(results) if several else results[0]
        self.produced(result, alias, site.call)
        return result

    def _bind(self, operator: Operator, passed: list[Passed], site: Site) -> tuple[Binding, dict[str, Tensor]]:
        """Match a call. One that a loop or a block reaches again with the same values differs only in its tensors."""
        values = [item.value for item in passed]
        places = {id(value): index for index, value in enumerate(values) if type(value) is Tensor}
        key: Any = None
        if self._groups and site.editable and _PLAIN.issuperset(map(type, values)):
            marks = [places[id(value)] if type(value) is Tensor else repr(value) for value in values]
            key = (operator, site.call, site.statement, *marks)
        if key in self._bindings:
            bound, ports = self._bindings[key]
            return bound, {port: passed[index].value for port, index in ports.items()}
        bound = Binding(operator, passed, site, self.source, self.limits)
        if key and not bound.problems:
            self._bindings[key] = bound, {port: places[id(tensor)] for port, tensor in bound.tensors.items()}
        return bound, bound.tensors

    def _no_operator(self, word: str, passed: list[Passed], site: Site, blocks: Iterable[str]) -> Diagnostic:
        remedy, better, exact = operator_meant(word, self.registry, blocks)
        changes = (Edit(site.name, better),) if better else ()
        whole = re.fullmatch(r"write (\w+)\((.+)\)", remedy)  # a hint that is one call, such as clamp(0, 6)
        if whole and self.source and all(is_tensor(item.value) and not item.keyword for item in passed):
            tensors = [self.source.covered(item.where.value) for item in passed if item.where]
            changes = (Edit(site.call, f"{whole[1]}({', '.join([*tensors, whole[2]])})"),)
        kind = CertainFix if exact else Fix
        fixes = (kind(remedy, changes),) if changes and site.editable else ()
        return Diagnostic("E_OPERATOR", f"there is no operator called {word}", site.name, help=remedy, fixes=fixes)

    def failed_call(self, alias: str, passed: list[Passed], site: Site, problems: Iterable[Diagnostic] = ()) -> Tensor:
        """Add a node that stands for a call that is wrong, so that it still has a row and the rest can go on."""
        tensors = [item.value for item in passed if is_tensor(item.value)]
        if self.current is not None and not any(is_tensor(item.value) and not item.keyword for item in passed):
            tensors.insert(0, self.current)
        inputs = {f"x{index}": tensor.ref for index, tensor in enumerate(tensors)}
        call = Call("", alias, None, {}, (), inputs, ("out",), site=site)
        self._add(call, passed)
        for problem in problems if self._errors < MAX_PROBLEMS else ():
            self.report(replace(problem, node=call.id))
        self.current = Tensor(Ref(call.id, "out"), self, vague=True)
        return self.current

    def _add(self, call: Call, passed: list[Passed]) -> None:
        assert call.site
        if len(self._calls) >= self.limits.max_nodes:
            raise self.limits.exceeded("max_nodes", "the network has too many nodes", call.site.call)
        automatic = f"{self._scopes[-1].prefix}n{len(self._calls)}"
        item = next((item for item in passed if item.keyword == "name"), None)
        span = item.where.value if item and item.where else call.site.call
        call.id, call.groups = (item and self._full_name(item.value, span)) or automatic, self._groups
        if other := self._calls.get(call.id):
            note = f"the first is {other.alias} on line {other.site.call.line if other.site else '?'}"
            remedy = "give one of them another name"
            self.report(Diagnostic("E_NAME", f"two nodes are called {call.id}", span, notes=(note,), help=remedy))
            call.id = f"{call.id}#{len(self._calls)}"
        self._calls[call.id] = call
        self.graph.calls.append(call)

    def _full_name(self, name: Any, span: Span) -> str | None:
        """A written name with its block's prefix and the positions of its loops."""
        if name is None or name is UNKNOWN:
            return None
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not f"_{name}".isidentifier():
            remedy = 'use letters, digits and _, as in name="stem"'
            self.report(Diagnostic("E_NAME", f"{describe(name)} cannot be a name", span, help=remedy))
            return None
        scope, name = self._scopes[-1], unicodedata.normalize("NFKC", name)
        for position in scope.positions:
            name += f"_{position}" if name[-1].isdigit() else str(position)
        return scope.prefix + name

    def new_key(self) -> int:
        return next(self._keys)

    def _enter(self, group: Group, span: Span) -> tuple[Group, ...]:
        """Open a group, and return those that were open before."""
        if len(self._groups) >= self.limits.max_block_depth:
            raise self.limits.exceeded("max_block_depth", "loops and blocks nest too deeply", span)
        outer, self._groups = self._groups, (*self._groups, group)
        return outer

    @contextlib.contextmanager
    def loop_pass(self, group: Group, span: Span) -> Iterator[None]:
        groups = self._enter(group, span)
        self._scopes[-1].positions.append(group.position)
        try:
            yield
        finally:
            self._scopes[-1].positions.pop()
            self._groups = groups

    @contextlib.contextmanager
    def block(self, label: str, name: Any, span: Span, trainable: bool | None = None) -> Iterator[None]:
        """Prefix the ids inside with `name`, or else with `label` and a count."""
        outer, prefix = self._scopes[-1], self._full_name(name, span)
        if prefix is None:
            number = outer.unnamed.get(label, 0)
            prefix, outer.unnamed[label] = f"{outer.prefix}{label}_{number}", number + 1
        groups = self._enter(Group("block", label, self.new_key(), line=span.line, name=prefix), span)
        self._scopes.append(_Scope(f"{prefix}_", outer.trainable if trainable is None else trainable))
        try:
            yield
        finally:
            self._scopes.pop()
            self._groups = groups

    def finish(self, values: Mapping[str, Any], spans: Mapping[str, Span], end: Span | None) -> Graph:
        """Choose the outputs from `values`, the names at the top level, and check that everything leads to one."""
        graph = self.graph
        for name in graph.contract.outputs:
            try:
                graph.outputs[name] = self._output(name, values)
            except HNDLError as error:
                graph.outputs[name] = None
                self.report(replace(error.diagnostics[0], span=spans.get(name, end)))
        if not graph.broken:
            self._check_use(values, spans)
        for call, prefixes in self._ties:
            self._resolve_ties(call, prefixes)
        return graph

    def _output(self, name: str, values: Mapping[str, Any]) -> Ref | None:
        if name == "out" and name not in values:
            if self.current is None:
                message = f"the network has no output: {self._cleared_by} returned a tuple"
                raise HNDLError("E_OUTPUT", message, help="bind the part that you want to out, as in out, rest = ...")
            return self.current.ref
        if name not in values:
            remedy = f"assign it, as in {name} = linear()"
            if tensors := [key for key, value in values.items() if is_tensor(value) and key not in self.inputs]:
                remedy += f"; {did_you_mean(name, tensors, 'tensors with names')}"
            message = f"the output {name} is never assigned"
            raise HNDLError("E_OUTPUT", message, help=remedy, notes=self._choice_of_outputs({}))
        value = values[name]
        if value is not UNKNOWN and not is_tensor(value):
            remedy = venues.SEVERAL_OUTPUTS.python
            raise HNDLError("E_OUTPUT", f"the output {name} is {describe(value)}, not one tensor", help=remedy)
        return None if value is UNKNOWN else value.ref

    def _check_use(self, values: Mapping[str, Any], spans: Mapping[str, Span]) -> None:
        graph = self.graph
        used = {*graph.outputs.values(), *(ref for call in graph.calls for ref in call.inputs.values())}
        notes = self._choice_of_outputs(spans)
        is_flagged = graph.contract.output_label == "-o" and "out" not in graph.contract.outputs
        remedy = f"pass its result on, make it an output{' with -o' if is_flagged else ''}, or remove it"
        for call in graph.calls:
            if self._errors < MAX_PROBLEMS and not any(Ref(call.id, port) in used for port in call.outputs):
                self._groups, span = call.groups, call.site.call if call.site else None
                message = f"the result of {call.alias} {UNUSED}"
                self.report(Diagnostic("E_BINDING", message, span, notes=notes, help=remedy, node=call.id))
        self._groups = ()
        if unread := [name for name, tensor in self.inputs.items() if tensor.ref not in used]:
            message = f"nothing reads the input {listing(unread, 'or')}"
            self.report(
                Diagnostic("E_BINDING", message, help=f"pass {unread[0]} to a layer, or remove it from the inputs")
            )

    def _choice_of_outputs(self, spans: Mapping[str, Span]) -> tuple[str, ...]:
        """Notes on what chose the outputs, where they are not simply the last tensor."""
        contract, notes = self.graph.contract, []
        names = list(contract.outputs)
        if names != ["out"]:
            outputs = f"{'the outputs' if len(names) > 1 else 'the output'} {listing(names)}"
            if contract.output_label != "-o":
                notes.append(f"{contract.output_label} names {outputs}")
            else:
                notes.append(f"the -o {'flags name' if len(names) > 1 else 'flag names'} {outputs}")
        if "out" in spans:
            notes.append(f"out is bound on line {spans['out'].line}, which makes it the output")
        return tuple(notes)

    def _resolve_ties(self, call: Call, prefixes: list[str]) -> None:
        """A tie names a node as seen from its own block first, then from each block around it."""
        assert call.site
        resolved = {}
        for path, target in call.options.tie.items():
            name, _, rest = target.partition(".")
            found = next((prefix + name for prefix in prefixes if prefix + name in self._calls), None)
            if found:
                resolved[path] = f"{found}.{rest}"
            elif not self.graph.broken:
                span = call.site.parts["tie"].value if "tie" in call.site.parts else call.site.call
                remedy = did_you_mean(name, self._calls, "nodes")
                self.report(Diagnostic("E_NAME", f"tie names {name}, but no node has that name", span, help=remedy))
        call.options = call.options._replace(tie=FrozenDict(resolved))

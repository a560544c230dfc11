"""Build a graph call by call. Both front ends use this for the current tensor, node ids, loops and blocks."""

from __future__ import annotations

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..errors import MAX_PROBLEMS, CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..graph import Call, Contract, Graph, Group, Ref, Site, whereabouts
from ..limits import Limits
from ..operator.declaration import Operator
from ..registry import Registry
from ..values import FrozenDict
from .binding import Binding, Passed
from .mistakes.other_libraries import operator_meant
from .source import Source
from .tensors import UNKNOWN, Tensor, Value, describe, is_tensor

_CACHEABLE_TYPES = {Tensor, int, float, bool, str}
_MOST_CACHED_BINDINGS = 512
_LONGEST_NAME = 200


@dataclass
class _Scope:
    """The top level, or one call of a block."""

    prefix: str = ""
    trainable: bool | None = None
    passes: list[int] = field(default_factory=list)
    """The number of the current pass of each open loop, which names get as a suffix."""
    unnamed_calls: dict[str, int] = field(default_factory=dict)
    """How often each block has been called without a name."""


class GraphBuilder:
    """Collects the calls of one network.

    Attributes:
        current: The tensor that a call gets if it names none. It is `None` after a call that returned a tuple.
        cleared_by: The call that last returned a tuple, for messages.
        calls: By id.
        ties: The calls that have `tie=`, each with the prefixes of the blocks around it, innermost first.
    """

    def __init__(self, contract: Contract, registry: Registry, limits: Limits, source: Source | None = None) -> None:
        self.registry = registry
        self.limits = limits
        self.source = source
        self.graph = Graph(contract, source=source.text if source else None)
        self.inputs = {name: Tensor(Ref(None, name), self) for name in contract.inputs}
        self.current: Tensor | None = next(iter(self.inputs.values()))
        self.cleared_by = ""
        self.calls: dict[str, Call] = {}
        self.ties: list[tuple[Call, list[str]]] = []
        self._scopes = [_Scope()]
        self._groups: tuple[Group, ...] = ()
        self._keys = itertools.count()
        self._reported: set[tuple[str, Span | None, str]] = set()
        self._errors = 0
        self._bindings: dict[Hashable, Binding] = {}

    @property
    def is_full(self) -> bool:
        """Whether there are as many errors as will be reported."""
        return self._errors >= MAX_PROBLEMS

    def report(self, diagnostic: Diagnostic, groups: tuple[Group, ...] | None = None) -> None:
        """Record a problem, once however often a loop or a block reaches its line.

        `groups` are the loops and blocks that it is in, if not those that are open now.
        """
        if groups is None:
            groups = self._groups
        key = (diagnostic.code, diagnostic.span, "" if groups else diagnostic.message)
        if key in self._reported or self.is_full:
            return
        self._reported.add(key)
        if diagnostic.severity == "error":
            self._errors += 1
        self.graph.diagnostics.append(replace(diagnostic, notes=(*diagnostic.notes, *whereabouts(groups))))

    def has_room_for(self, code: str, span: Span) -> bool:
        """Whether `report` would keep a problem here. If not, the work of finding its remedy can be saved."""
        return not self.is_full and (code, span, "") not in self._reported

    def lose_current(self) -> None:
        """After a mistake, make the current tensor one that fits anywhere."""
        self.current = Tensor(None, self, vague=True)

    def produced(self, value: Value, by: str, span: Span) -> None:
        """Make a call's result current, or clear the current tensor if it is a tuple."""
        if is_tensor(value):
            self.current = value
        elif value is UNKNOWN:
            self.lose_current()
        elif isinstance(value, tuple) and any(map(is_tensor, value)):
            self.current = None
            self.cleared_by = f"{by} (line {span.line})"

    def take_current(self, alias: str, span: Span) -> Tensor:
        if self.current is not None:
            return self.current
        message = f"{alias} has no current tensor: {self.cleared_by} returned a tuple"
        remedy = f"unpack the tuple and pass the part that you mean, as in {alias}(a)"
        self.report(Diagnostic("E_CURRENT", message, span, help=remedy))
        return Tensor(None, self)

    def call(
        self, alias: str, passed: list[Passed], site: Site, blocks: Iterable[str] = ()
    ) -> Tensor | tuple[Tensor, ...]:
        """Add a node, and return its results. `blocks` are other names that a misspelt alias may stand for."""
        if alias not in self.registry:
            problems = []
            if not self.is_full and self.has_room_for("E_OPERATOR", site.name):
                problems.append(self._no_operator(alias, passed, site, blocks))
            return self.failed_call(alias, passed, site, problems)
        for item in passed:
            if item.value is UNKNOWN:
                return self.failed_call(alias, passed, site)
        try:
            operator = self.registry[alias]
        except HNDLError as error:
            return self.failed_call(alias, passed, site, [replace(error.diagnostics[0], span=site.name)])

        binding, tensors = self._bind(operator, passed, site)
        if binding.problems:
            failed = self.failed_call(alias, passed, site, binding.problems)
            if surplus := binding.surplus:  # its remedy is worked out after solving, when the input's shape is known
                self.graph.hindsight[self.graph.calls[-1].id, surplus.problem.message] = surplus.diagnostic
            return failed
        return self._add_bound(operator, binding, tensors, passed, site)

    def _bind(self, operator: Operator, passed: list[Passed], site: Site) -> tuple[Binding, dict[str, Tensor]]:
        """Match a call, and give its tensors by port. Equal calls differ only in their tensors, and share the rest."""
        key: list[Hashable] = [operator]
        tensors: list[Tensor] = []
        for keyword, value, _, _ in passed:
            if type(value) not in _CACHEABLE_TYPES:
                binding = Binding(operator, passed, site, self.source, self.limits)
                return binding, binding.tensors
            if type(value) is Tensor:
                if value not in tensors:
                    tensors.append(value)
                key += (keyword, tensors.index(value))
            else:
                key += (keyword, repr(value))  # as text, because 1 equals True and 0.0 equals -0.0

        if cached := self._bindings.get(tuple(key)):
            site.positions = cached.positions
            return cached, {port: passed[index].value for port, index in cached.tensor_indices.items()}
        binding = Binding(operator, passed, site, self.source, self.limits)
        if not binding.problems and len(self._bindings) < _MOST_CACHED_BINDINGS:
            self._bindings[tuple(key)] = binding
        return binding, binding.tensors

    def _add_bound(
        self, operator: Operator, binding: Binding, tensors: dict[str, Tensor], passed: list[Passed], site: Site
    ) -> Tensor | tuple[Tensor, ...]:
        alias = operator.alias
        input_ports, output_ports, returns_tuple = binding.ports
        if input_ports[0] not in tensors:
            tensors = {**tensors, input_ports[0]: self._implicit_input(alias, tensors.values(), site)}
        options = binding.options
        inherited = self._scopes[-1].trainable
        if options.trainable is None and inherited is not None:
            options = options._replace(trainable=inherited)

        call = Call(
            id=self._new_id(passed, site),
            alias=alias,
            operator=operator,
            args=binding.args,
            written=binding.written,
            inputs=FrozenDict({port: tensors[port].ref for port in input_ports if port in tensors}),
            outputs=output_ports,
            policy=binding.policy,
            options=options,
            site=site,
            groups=self._groups,
            by_position=binding.by_position,
        )
        self._add(call)
        if options.tie:
            self.ties.append((call, [scope.prefix for scope in reversed(self._scopes)]))
        results = [Tensor(Ref(call.id, port), self) for port in output_ports]
        result = tuple(results) if returns_tuple else results[0]
        self.produced(result, alias, site.call)
        return result

    def _implicit_input(self, alias: str, explicit: Iterable[Tensor], site: Site) -> Tensor:
        current = self.take_current(alias, site.call)
        if current in explicit and current.ref and current.ref.node:
            message = f"{alias} gets the same tensor twice, because the one that it is passed is also current"
            remedy = f"name its first input, as in {alias}(h, ...)"
            self.report(Diagnostic("E_BINDING", message, site.call, help=remedy, severity="warning"))
        return current

    def _no_operator(self, word: str, passed: list[Passed], site: Site, blocks: Iterable[str]) -> Diagnostic:
        remedy, better, is_certain = operator_meant(word, self.registry, blocks)
        edit = Edit(site.name, better) if better else None
        whole_call = re.fullmatch(r"write (\w+)\((.+)\)", remedy)  # a hint such as clamp(0, 6)
        if whole_call and self.source and all(is_tensor(item.value) and not item.keyword for item in passed):
            places = [item.place(site) for item in passed]
            tensors = [self.source.covered(place.value) for place in places if place]
            alias, arguments = whole_call.groups()
            edit = Edit(site.call, f"{alias}({', '.join([*tensors, arguments])})")
        kind = CertainFix if is_certain else Fix
        fixes = (kind(remedy, (edit,)),) if edit and site.editable else ()
        return Diagnostic("E_OPERATOR", f"there is no operator called {word}", site.name, help=remedy, fixes=fixes)

    def failed_call(self, alias: str, passed: list[Passed], site: Site, problems: Iterable[Diagnostic] = ()) -> Tensor:
        """Add a node that stands for a call that is wrong, so that it still has a row and the rest can go on."""
        tensors = [item.value for item in passed if is_tensor(item.value)]
        names_its_input = any(is_tensor(item.value) and not item.keyword for item in passed)
        if self.current is not None and not names_its_input:
            tensors.insert(0, self.current)
        site.positions = {}  # its arguments have no names that a fix could rely on
        call = Call(
            id=self._new_id(passed, site),
            alias=alias,
            operator=None,
            args={},
            written=(),
            inputs=FrozenDict({f"x{index}": tensor.ref for index, tensor in enumerate(tensors)}),
            outputs=("out",),
            site=site,
            groups=self._groups,
        )
        self._add(call)
        if not self.is_full:
            for problem in problems:
                self.report(replace(problem, node=call.id))
        self.current = Tensor(Ref(call.id, "out"), self, vague=True)
        return self.current

    def _add(self, call: Call) -> None:
        self.calls[call.id] = call
        self.graph.calls.append(call)

    def _new_id(self, passed: list[Passed], site: Site) -> str:
        """The id of the next node: its `name=`, or else a running number."""
        if len(self.calls) >= self.limits.max_nodes:
            raise self.limits.exceeded("max_nodes", "the network has too many nodes", site.call)
        node_id = f"{self._scopes[-1].prefix}n{len(self.calls)}"
        span = site.call
        for item in passed:
            if item.keyword == "name":
                place = item.place(site)
                span = place.value if place else site.call
                node_id = self._full_name(item.value, span) or node_id

        if other := self.calls.get(node_id):
            note = f"the first is {other.alias} on line {other.site.call.line if other.site else '?'}"
            remedy = "give one of them another name"
            self.report(Diagnostic("E_NAME", f"two nodes are called {node_id}", span, notes=(note,), help=remedy))
            return f"{node_id}#{len(self.calls)}"
        return node_id

    def _full_name(self, name: Value, span: Span) -> str | None:
        """A written name with its block's prefix and the numbers of its loops' passes."""
        if name is None or name is UNKNOWN:
            return None
        if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME or not f"_{name}".isidentifier():
            remedy = 'use letters, digits and _, as in name="stem"'
            self.report(Diagnostic("E_NAME", f"{describe(name)} cannot be a name", span, help=remedy))
            return None
        scope = self._scopes[-1]
        name = unicodedata.normalize("NFKC", name)
        for number in scope.passes:
            name += f"_{number}" if name[-1].isdigit() else str(number)
        return scope.prefix + name

    def new_key(self) -> int:
        """A number that tells a loop or a block call from every other."""
        return next(self._keys)

    def _enter(self, group: Group, span: Span) -> None:
        if len(self._groups) >= self.limits.max_block_depth:
            raise self.limits.exceeded("max_block_depth", "loops and blocks nest too deeply", span)
        self._groups = (*self._groups, group)

    @contextlib.contextmanager
    def loop_pass(self, group: Group, span: Span) -> Iterator[None]:
        outer_groups = self._groups
        self._enter(group, span)
        self._scopes[-1].passes.append(group.position)
        try:
            yield
        finally:
            self._scopes[-1].passes.pop()
            self._groups = outer_groups

    @contextlib.contextmanager
    def block(self, label: str, name: Value, span: Span, trainable: bool | None = None) -> Iterator[None]:
        """Prefix the ids inside with `name`, or else with `label` and a count."""
        outer = self._scopes[-1]
        prefix = self._full_name(name, span)
        if prefix is None:
            number = outer.unnamed_calls.get(label, 0)
            outer.unnamed_calls[label] = number + 1
            prefix = f"{outer.prefix}{label}_{number}"
        outer_groups = self._groups
        self._enter(Group("block", label, self.new_key(), line=span.line, name=prefix), span)
        self._scopes.append(_Scope(f"{prefix}_", outer.trainable if trainable is None else trainable))
        try:
            yield
        finally:
            self._scopes.pop()
            self._groups = outer_groups

"""The loops and blocks that are open while a graph is built. They decide a node's id, and place its problems."""

from __future__ import annotations

import contextlib
import itertools
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..errors import MAX_PROBLEMS, Diagnostic, HNDLError, Span
from ..graph import BlockPorts, Call, Graph, Group, Site, whereabouts
from ..limits import Limits
from ..values import FrozenDict
from .passed import Passed
from .sequences import MAX_ITEMS
from .sharing import SharedBlock, find_shared
from .tensors import UNKNOWN, Value, contents, describe, is_sequence, is_tensor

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
    shared: SharedBlock | None = None
    """The earlier block that this one, or one around it, runs again."""


class BlockCall(NamedTuple):
    """A block that is running."""

    graph: Graph
    name: str

    def finish(self, arguments: Mapping[str, Value], result: Value) -> None:
        """Note what it takes and gives, so that `model[name]` can run it alone."""
        inputs = {}
        for name, value in arguments.items():
            if is_tensor(value):
                inputs[name] = value.ref
            elif is_sequence(value):
                inputs.update({f"{name}{index}": item.ref for index, item in enumerate(value) if is_tensor(item)})
        results = [result] if is_tensor(result) else itertools.islice(contents(result), MAX_ITEMS)
        outputs = [item.ref for item in results if is_tensor(item) and item.ref]
        if outputs:
            known = FrozenDict({name: ref for name, ref in inputs.items() if ref})
            self.graph.blocks[self.name] = BlockPorts(known, tuple(outputs), not is_tensor(result))


class ScopedGraph:
    """A graph under construction. `GraphBuilder` adds the calls.

    Attributes:
        calls: By id.
        origin: While a line of an imported file is being run, a note that quotes it.
    """

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph = graph
        self.limits = limits
        self.calls: dict[str, Call] = {}
        self.origin = ""
        self._block_calls: dict[str, range] = {}
        self._scopes = [_Scope()]
        self._groups: tuple[Group, ...] = ()
        self._keys = itertools.count()
        self._reported: set[tuple[str, Span | None, str]] = set()
        self._errors = 0

    @property
    def is_full(self) -> bool:
        """Whether there are as many errors as will be reported."""
        return self._errors >= MAX_PROBLEMS

    def report(self, diagnostic: Diagnostic, call: Call | None = None, *, unless_others: bool = False) -> None:
        """Record a problem, once however often a loop or a block reaches its line.

        `call` is the node that it is about, if that is not the one being made now. With `unless_others` it is dropped
        if the config has another error, from which it most likely follows.
        """
        groups, origin = (call.groups, call.origin) if call else (self._groups, self.origin)
        fixes = () if origin else diagnostic.fixes  # they would be made in the wrong file
        placed = replace(diagnostic, notes=(*diagnostic.notes, *whereabouts(groups, origin)), fixes=fixes)
        if unless_others:
            self.graph.postponed.append(placed)
            return
        key = (diagnostic.code, diagnostic.span, "" if groups else diagnostic.message)
        if key in self._reported or self.is_full:
            return
        self._reported.add(key)
        if diagnostic.severity == "error":
            self._errors += 1
        self.graph.diagnostics.append(placed)

    def has_room_for(self, code: str, span: Span) -> bool:
        """Whether `report` would keep a problem here. If not, the work of finding its remedy can be saved."""
        return not self.is_full and (code, span, "") not in self._reported

    @contextlib.contextmanager
    def _reporting(self, span: Span) -> Iterator[None]:
        try:
            yield
        except HNDLError as error:
            self.report(replace(error.diagnostics[0], span=span))

    def _add(self, call: Call) -> None:
        self.calls[call.id] = call
        self.graph.calls.append(call)

    def _new_id(self, passed: list[Passed], site: Site) -> str:
        """The id of the next node: its `name=`, or else a running number."""
        if len(self.calls) >= self.limits.max_nodes:
            raise self.limits.exceeded("max_nodes", "the network has too many nodes", site.call)
        named = _name_among(passed)
        if named and _is_name(named.value):
            node_id = self._full_name(named.value)
        else:
            node_id = f"{self._scopes[-1].prefix}n{len(self.calls)}"
            if named:
                self._refuse_name(named.value, _place_of(named, site))

        if other := self.calls.get(node_id):
            note = f"the first is {other.alias} on line {other.site.call.line if other.site else '?'}"
            remedy = "give one of them another name"
            span = _place_of(named, site)
            self.report(Diagnostic("E_NAME", f"two nodes are called {node_id}", span, notes=(note,), help=remedy))
            return f"{node_id}#{len(self.calls)}"
        return node_id

    def _refuse_name(self, name: Value, span: Span) -> None:
        if name is not None and name is not UNKNOWN:
            remedy = 'use letters, digits and _, as in name="stem"'
            self.report(Diagnostic("E_NAME", f"{describe(name)} cannot be a name", span, help=remedy))

    def _full_name(self, name: str) -> str:
        """A written name with its block's prefix and the numbers of its loops' passes."""
        scope = self._scopes[-1]
        name = unicodedata.normalize("NFKC", name)
        for number in scope.passes:
            name += f"_{number}" if name[-1].isdigit() else str(number)
        return scope.prefix + name

    def _prefixes(self) -> list[str]:
        """Those of the open blocks, innermost first."""
        return [scope.prefix for scope in reversed(self._scopes)]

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
    def block(
        self, label: str, name: Value, span: Span, trainable: bool | None = None, share: Value = None
    ) -> Iterator[BlockCall]:
        """Prefix the ids inside with `name`, or else with `label` and a count."""
        outer = self._scopes[-1]
        shared = None if outer.shared else self._shared_block(share, span, trainable)
        if _is_name(name):
            prefix = self._full_name(name)
        else:
            self._refuse_name(name, span)
            number = outer.unnamed_calls.get(label, 0)
            outer.unnamed_calls[label] = number + 1
            prefix = f"{outer.prefix}{label}_{number}"
        outer_groups = self._groups
        self._enter(Group("block", label, self.new_key(), line=span.line, name=prefix), span)
        self._scopes.append(
            _Scope(f"{prefix}_", outer.trainable if trainable is None else trainable, shared=outer.shared or shared)
        )
        first = len(self.calls)
        try:
            yield BlockCall(self.graph, prefix)
        finally:
            self._scopes.pop()
            self._groups = outer_groups
        self._block_calls[prefix] = range(first, len(self.calls))
        if shared:
            with self._reporting(span):
                shared.check_all_used()

    def _shared_block(self, share: Value, span: Span, trainable: bool | None) -> SharedBlock | None:
        if share is None or share is UNKNOWN:
            return None
        with self._reporting(span):
            name = find_shared(share, self._prefixes(), self._block_calls, self.calls, "block")
            if trainable is not None:
                message = f"trainable belongs on {name}, whose modules this call runs again"
                raise HNDLError("E_TRAINABILITY", message, help="move it there")
            return SharedBlock(name, [self.graph.calls[index] for index in self._block_calls[name]])
        return None


def _name_among(passed: list[Passed]) -> Passed | None:
    for item in passed:
        if item.keyword == "name":
            return item
    return None


def _is_name(name: Value) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and f"_{name}".isidentifier()


def _place_of(item: Passed | None, site: Site) -> Span:
    place = item.place(site) if item else None
    return place.value if place else site.call

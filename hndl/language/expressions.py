"""Evaluate names and containers. A mistake is reported and evaluates to `UNKNOWN`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..errors import CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..operator.checks import INITIALIZERS
from ..spelling import closest
from ..text import listing
from ..values import FrozenDict
from . import syntax_tree as s
from . import venues
from .arithmetic import MAX_INTEGER, bounded, bounded_container
from .builder import GraphBuilder
from .options import initializer
from .sequences import frozen
from .sizes import Unreadable
from .source import Source
from .tensors import UNKNOWN, Uncalled, Value, describe, is_sequence, is_tensor, may_be_anything

_SPELLINGS = {"true": "True", "false": "False", "none": "None", "null": "None"}
_NUMBER = int | float
_LONG = 4000
"""The number of steps after which `when_long` is called."""


@dataclass
class Environment:
    """The names of the top level or of one block call. `local` are those that the block assigns somewhere."""

    values: dict[str, Value] = field(default_factory=dict)
    parent: Environment | None = None
    local: frozenset[str] = frozenset()

    def chain(self) -> Iterator[Environment]:
        environment: Environment | None = self
        while environment:
            yield environment
            environment = environment.parent

    def owner(self, name: str) -> Environment | None:
        if name in self.values or name in self.local:
            return self
        return self.parent.owner(name) if self.parent else None


class Evaluator:
    """Everything but operations, calls and statements, which subclasses add in that order.

    Attributes:
        read: The names at the top level that have been read.
        bound: The names that the top level assigns, on any line.
        first_float: The text and value of the first operand since this was cleared that `//` for `/` would not mend.
        base: The offset of the logical line that is being run. The offsets of syntax nodes count from there.
        outermost: The statement at the top level that is being run.
        import_site: While a line of another file is being run, the place in the config that led there.
        steps_left: Work is bounded too, since loops that add no nodes must also end.
        when_long: Is called once, when the work has turned out to be more than most configs need.
    """

    def __init__(self, builder: GraphBuilder, source: Source) -> None:
        self.builder = builder
        self.source = source
        self.top = self.environment = Environment(dict(builder.inputs))
        self.read: set[str] = set()
        self.bound: Collection[str] = ()
        self.first_float: tuple[str, float] | None = None
        self.open_mappings = 0
        self.open_loops = 0
        self.base = 0
        self.outermost: Span | None = None
        self.import_site: Span | None = None
        self.steps_left = 8 * builder.limits.max_nodes + len(source.text)
        self._alarm = max(self.steps_left - _LONG, 0)
        self.when_long: Callable[[], None] | None = None
        # Loops and blocks reach a line many times, and a statement that is one call has that call's span.
        self._span_between = functools.lru_cache(maxsize=1024)(source.span)

    @property
    def is_repeated(self) -> bool:
        """Whether the line that is being run is in a loop or a block."""
        return self.open_loops > 0 or self.environment is not self.top

    def span(self, node: s.Node) -> Span:
        return self.import_site or self._span_between(self.base + node.start, self.base + node.end)

    def text(self, node: s.Node) -> str:
        return self.source.text[self.base + node.start : self.base + node.end]

    def fail(
        self, code: str, message: str, node: s.Node, remedy: str, better: str | None = None, certain: bool = False
    ) -> Value:
        """Report a mistake. `better` is text to put in the node's place; unless it is `certain`, it is tried first."""
        span = self.span(node)
        kind = CertainFix if certain else Fix
        fixes = () if better is None else (kind(remedy, (Edit(span, better),)),)
        self.builder.report(Diagnostic(code, message, span, help=remedy, fixes=fixes))
        return UNKNOWN

    def attempt(self, node: s.Node, function: Callable[..., Value], /, *args: Value, **kwargs: Value) -> Value:
        """Call a function that raises without a place, and give its error this node's."""
        try:
            return function(*args, **kwargs)
        except HNDLError as error:
            placed = replace(error.diagnostics[0], span=self.span(node))
            if placed.code == "E_RESOURCE":
                raise HNDLError.of([placed]) from None
            self.builder.report(placed, unless_others=isinstance(error, Unreadable))
            return UNKNOWN

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < self._alarm:
            if self.steps_left < 0:
                raise self.builder.limits.exceeded("max_nodes", "unrolling this takes too many steps", self.outermost)
            self._alarm = 0
            if self.when_long:
                self.when_long()

    def evaluate(self, node: s.Node) -> Value:
        self.spend(1)
        if type(node) is s.Name:  # the common kinds skip the match, which is slower
            return self._name(node)
        if type(node) is s.Call:
            return self.call(node)
        if type(node) is s.Literal:
            if isinstance(node.value, _NUMBER) and node.value > MAX_INTEGER:
                return self.attempt(node, bounded, node.value)
            return node.value
        match node:
            case s.List(items=items):
                return self._container(node, self._items(items))
            case s.Tuple(items=items):
                return self._container(node, tuple(self._items(items)))
            case s.Dict():
                return self._mapping(node)
            case s.Comprehension():
                return self._container(node, self.comprehension(node))
            case s.Starred():
                return self.fail("E_SYNTAX", "* cannot stand here", node, "unpack into a call or a list: [*items]")
        return self.operate(node)

    def operate(self, node: s.Node) -> Value:
        raise NotImplementedError

    def comprehension(self, node: s.Comprehension) -> list[Value]:
        raise NotImplementedError

    def undecided(self) -> None:
        """Is called where the outcome depends on a value that is unknown, or on a list that changes."""

    def non_text(self, node: s.Node) -> Value:
        """Evaluate where a string cannot stand, so that nobody is told to quote a name there."""
        if type(node) is not s.Name:
            return self.evaluate(node)
        self.spend(1)
        return self._name(node, may_be_text=False)

    def call(self, node: s.Call) -> Value:
        raise NotImplementedError

    def _name(self, node: s.Name, may_be_text: bool = True) -> Value:
        """A name's value. `may_be_text` says whether a string could stand in its place."""
        name = node.name
        if owner := self.environment.owner(name):
            if owner is self.top:
                self.read.add(name)
            if name in owner.values:
                return owner.values[name]
            message = f"this block assigns {name}, so it is the block's own, and has no value yet"
            return self.fail("E_NAME", message, node, f"make {name} a parameter of the block")
        if name in INITIALIZERS:
            return initializer(name)
        if name in self.builder.graph.contract.free_axes:
            remedy = "leave the size out to have it inferred, write -1 in reshape, or read it, as in h.shape[1]"
            return self.fail("E_NAME", f"{name} is a free axis, not a variable", node, remedy)
        if name in self.builder.registry and name not in self.bound:
            return Uncalled(name, self.span(node))
        return self._undefined(node, may_be_text)

    def _undefined(self, node: s.Name, may_be_text: bool) -> Value:
        name = node.name
        message = f"{name} is not defined"
        if not self.builder.has_room_for("E_NAME", self.span(node)):
            return UNKNOWN
        if name in self.bound:
            return self.fail("E_NAME", f"{message} yet", node, "assign it above this line")
        visible = [key for environment in self.environment.chain() for key in environment.values]
        if better := _SPELLINGS.get(name.lower()) or closest(name, visible):
            return self.fail("E_NAME", message, node, f"did you mean {better}?", better, certain=True)
        if name == "x":
            return self.fail("E_NAME", message, node, f"the inputs are called {listing(list(self.builder.inputs))}")
        passing = venues.PASS_CONSTANT.python.format(name=name)
        if not may_be_text:
            return self.fail("E_NAME", message, node, f"assign it first, or {passing}")
        if self.builder.unknowns.registry:  # it may be an operator, as in act=my_activation
            self.builder.meet_unknown()
            return UNKNOWN
        span = self.span(node)
        quoting = Fix(f'write "{name}", with quotes', (Edit(span, f'"{name}"'),))
        remedy = f"assign it first, quote it if it is text, or {passing}"
        self.builder.report(Diagnostic("E_NAME", message, span, help=remedy, fixes=(quoting,)))
        return UNKNOWN

    def _items(self, nodes: Sequence[s.Node]) -> list[Value]:
        items: list[Value] = []
        for node in nodes:
            items += self.unpacked(node) if isinstance(node, s.Starred) else [self.evaluate(node)]
        return items

    def unpacked(self, node: s.Starred) -> Sequence[Value]:
        """The items of `*value`."""
        value = self.evaluate(node.value)
        if is_sequence(value):
            self.spend(len(value) // 4)
            return value
        if not may_be_anything(value):
            remedy = "cut a tensor into parts with chunk or split" if is_tensor(value) else "remove the *"
            self.fail("E_ARGUMENT", f"* unpacks a tuple or a list, not {describe(value)}", node, remedy)
        return [UNKNOWN]

    def _container(self, node: s.Node, value: Value) -> Value:
        items = list(value.values() if isinstance(value, dict) else value)
        if any(item is UNKNOWN for item in items):
            return UNKNOWN
        self.spend(sum(len(item) for item in items if isinstance(item, tuple | list | dict)) // 4)
        return self.attempt(node, bounded_container, value)

    def _mapping(self, node: s.Dict) -> Value:
        found: dict[str, Value] = {}
        for key_node, value_node in node.pairs:
            key = self.evaluate(key_node)
            if key is UNKNOWN:
                return UNKNOWN
            if not isinstance(key, str) or key in found:
                problem = "is used twice" if isinstance(key, str) else "is not a string"
                message = f"the key {describe(key)} {problem}"
                return self.fail("E_ARGUMENT", message, key_node, "give each entry its own quoted key")
            self.open_mappings += 1
            value = self.evaluate(value_node)
            self.open_mappings -= 1
            # A failed call may have been an initializer.
            found[key] = UNKNOWN if may_be_anything(value) else self.attempt(value_node, frozen, value)
        return self._container(node, FrozenDict(found))

"""Evaluate the expressions of a config. A mistake is reported and evaluates to `UNKNOWN`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import CertainFix, Diagnostic, Edit, Fix, HNDLError, Span
from ..operator.checks import INITIALIZERS
from ..shapes import names_in
from ..spelling import closest
from ..text import count, listing, shorten
from ..values import FrozenDict, Initializer
from . import syntax_tree as s
from . import venues
from .arithmetic import MAX_INTEGER, bounded, bounded_container, calculate
from .builder import GraphBuilder
from .mistakes.foreign_calls import tensor_arithmetic
from .options import initializer
from .source import Source
from .tensors import UNKNOWN, describe, is_tensor

_SPELLINGS = {"true": "True", "false": "False", "none": "None", "null": "None"}
_LONG = 4000


@dataclass
class Environment:
    """The names of the top level or of one block call. `local` are those that the block assigns somewhere."""

    values: dict[str, Any] = field(default_factory=dict)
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
    """Everything but calls, which `Interpreter` adds."""

    def __init__(self, builder: GraphBuilder, source: Source) -> None:
        self.builder, self.source = builder, source
        self.top = self.environment = Environment(dict(builder.inputs))
        self.read: set[str] = set()
        self.bound: Collection[str] = ()
        """The names that the top level assigns, on any line."""
        self.first_float: tuple[str, float] | None = None
        """The text and value of the first operand since this was cleared that `//` for `/` would not mend."""
        self.open_mappings = 0
        self.base = 0
        self._span_in_block = functools.cache(source.span)
        self.outermost: Span | None = None
        # Loops that add no nodes must end too.
        self._steps = 8 * builder.limits.max_nodes + len(source.text)
        self._alarm = max(self._steps - _LONG, 0)
        self.when_long: Callable[[], None] | None = None
        """Is called once, when the work has turned out to be more than most configs need."""

    def span(self, node: s.Node) -> Span:
        if self.environment is self.top:
            return self.source.span(self.base + node.start, self.base + node.end)
        return self._span_in_block(self.base + node.start, self.base + node.end)

    def text(self, node: s.Node) -> str:
        return self.source.text[self.base + node.start : self.base + node.end]

    def fail(
        self, code: str, message: str, node: s.Node, remedy: str, better: str | None = None, certain: bool = False
    ) -> Any:
        """Report a mistake. `better` is text to put in the node's place; unless it is `certain`, it is tried first."""
        span = self.span(node)
        kind = CertainFix if certain else Fix
        fixes = () if better is None else (kind(remedy, (Edit(span, better),)),)
        self.builder.report(Diagnostic(code, message, span, help=remedy, fixes=fixes))
        return UNKNOWN

    def attempt(self, node: s.Node, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that raises without a place, and give its error this node's."""
        try:
            return function(*args, **kwargs)
        except HNDLError as error:
            placed = replace(error.diagnostics[0], span=self.span(node))
            if placed.code == "E_RESOURCE":
                raise HNDLError.of([placed]) from None
            self.builder.report(placed)
            return UNKNOWN

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < self._alarm:
            if self._steps < 0:
                raise self.builder.limits.exceeded("max_nodes", "unrolling this takes too many steps", self.outermost)
            self._alarm = 0
            if self.when_long:
                self.when_long()

    def evaluate(self, node: s.Node) -> Any:
        self.spend(1)
        if type(node) is s.Name:  # the common kinds skip the match, which is slower
            return self._name(node)
        if type(node) is s.Call:
            return self.call(node)
        if type(node) is s.Literal:
            large = type(node.value) in (int, float) and not node.value <= MAX_INTEGER
            return self.attempt(node, bounded, node.value) if large else node.value
        match node:
            case s.Tuple(items=items):
                return self._container(node, tuple(self.evaluate(item) for item in items))
            case s.Dict():
                return self._mapping(node)
            case s.Unary(sign=sign, operand=operand):
                return self._arithmetic(node, 0, sign, self._operand(operand))
            case s.Binary(left=left, operator=symbol, right=right):
                return self._arithmetic(node, self._operand(left), symbol, self._operand(right))
            case s.Index():
                return self._index(node)
        remedy = "sizes are inferred, so a config never reads a tensor's shape or other attributes"
        return self.fail("E_SYNTAX", f"{shorten(self.text(node))}: a config has no attributes", node, remedy)

    def non_text(self, node: s.Node) -> Any:
        """Evaluate where a string cannot stand, so that nobody is told to quote a name there."""
        if type(node) is not s.Name:
            return self.evaluate(node)
        self.spend(1)
        return self._name(node, may_be_text=False)

    def _operand(self, node: s.Node) -> Any:
        value = self.non_text(node)
        if type(value) is float and not self.first_float:
            exact_quotient = isinstance(node, s.Binary | s.Unary) and value.is_integer()
            if not exact_quotient:
                self.first_float = (self.text(node), value)
        return value

    def call(self, node: s.Call) -> Any:
        raise NotImplementedError

    def _name(self, node: s.Name, may_be_text: bool = True) -> Any:
        """A name's value. `may_be_text` says whether a string could stand in its place."""
        name, registry = node.name, self.builder.registry
        if owner := self.environment.owner(name):
            if owner is self.top:
                self.read.add(name)
            if name in owner.values:
                return owner.values[name]
            message = f"this block assigns {name}, so it is the block's own, and has no value yet"
            return self.fail("E_NAME", message, node, f"make {name} a parameter of the block")
        if name in INITIALIZERS:
            return initializer(name)
        if name in registry:
            return self.fail("E_NAME", f"{name} is an operator, not a value", node, f"call it: {name}()", f"{name}()")
        inputs = self.builder.graph.contract.inputs.values()
        if name in names_in(*(size for shape in inputs for size in shape or ())):
            remedy = "leave the size out to have it inferred, or write -1 in reshape"
            return self.fail("E_NAME", f"{name} is a free axis, so it has no value in a config", node, remedy)
        return self._undefined(node, may_be_text)

    def _undefined(self, node: s.Name, may_be_text: bool) -> Any:
        name, message = node.name, f"{node.name} is not defined"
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
        span = self.span(node)
        quoting = Fix(f'write "{name}", with quotes', (Edit(span, f'"{name}"'),))
        remedy = f"assign it first, quote it if it is text, or {passing}"
        self.builder.report(Diagnostic("E_NAME", message, span, help=remedy, fixes=(quoting,)))
        return UNKNOWN

    def _container(self, node: s.Node, value: Any) -> Any:
        items = list(value.values() if isinstance(value, dict) else value)
        if any(item is UNKNOWN for item in items):
            return UNKNOWN
        self.spend(sum(len(item) for item in items if isinstance(item, tuple | dict)) // 4)
        return self.attempt(node, bounded_container, value)

    def _mapping(self, node: s.Dict) -> Any:
        found: dict[str, Any] = {}
        for key_node, value_node in node.pairs:
            key = self.evaluate(key_node)
            if key is UNKNOWN:
                return UNKNOWN
            if not isinstance(key, str) or key in found:
                problem = "is used twice" if isinstance(key, str) else "is not a string"
                return self.fail(
                    "E_ARGUMENT", f"the key {describe(key)} {problem}", key_node, "give each entry its own quoted key"
                )
            self.open_mappings += 1
            value = self.evaluate(value_node)
            self.open_mappings -= 1
            found[key] = UNKNOWN if is_tensor(value) and value.vague else value  # a failed call may be an initializer
        return self._container(node, FrozenDict(found))

    def _arithmetic(self, node: s.Node, left: Any, symbol: str, right: Any) -> Any:
        if left is UNKNOWN or right is UNKNOWN:
            return UNKNOWN
        if is_tensor(left) or is_tensor(right):
            self.builder.lose_current()
            operands = [None if is_tensor(value) else value for value in (left, right)]
            if all(is_tensor(value) or type(value) in (int, float) for value in (left, right)):
                return self.fail("E_SYNTAX", *tensor_arithmetic(node, self.text, *operands))
        return self.attempt(node, calculate, left, symbol, right)

    def _index(self, node: s.Index) -> Any:
        value, position = self.evaluate(node.value), self.evaluate(node.position)
        if value is UNKNOWN or position is UNKNOWN or (is_tensor(value) and value.vague):
            return UNKNOWN
        if is_tensor(value):
            return self.fail(
                "E_SYNTAX", "a tensor cannot be indexed", node, "take part of it with split() or pool_tokens()"
            )
        if isinstance(value, dict) and isinstance(position, str) and position in value:
            return value[position]
        if not isinstance(value, tuple) or isinstance(value, Initializer):
            message = f"{describe(value)} has no entry {describe(position)}"
            return self.fail("E_ARGUMENT", message, node, "index a tuple by position, or a mapping by one of its keys")
        if type(position) is not int or not -len(value) <= position < len(value):
            message = f"a tuple of {count(len(value), 'item')} has no position {describe(position)}"
            return self.fail("E_ARGUMENT", message, node.position, "positions count from 0")
        return value[position]

"""`def` blocks, and whether a call's first value is for the first parameter or the current tensor is.

`block(8)` sets `width` under both `def block(h, width=64)` and `def block(width, k=3)`, so the call cannot tell. The
parameter's name and where the body puts it nearly always can; a call that they leave open is refused.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..caching import cached_property
from ..errors import HNDLError
from ..operator.checks import INITIALIZERS
from ..operator.declaration import Operator
from ..registry import RESERVED, Registry
from ..text import count, listing
from . import syntax_tree as s
from .expressions import Environment
from .functions import FUNCTIONS
from .mistakes.extra_arguments import room
from .source import Source
from .tensors import UNKNOWN, Described, Value, describe, holds_tensor

REQUIRED = object()
_TENSOR_NAMES = ("h", "x")


class Use(enum.IntEnum):
    """What a body shows of a parameter. Of several uses, the highest counts."""

    UNREAD = 0
    UNCLEAR = 1
    CALCULATED = 2
    """It stands in arithmetic that could be on numbers or on tensors, as in `return 2 * n`."""
    PROBABLE = 3
    """A tensor, unless it is an input size written out of habit, as in `layer_norm(dim)`, or a factor of a layer."""
    VALUE = 4
    TENSOR = 5


@dataclass(eq=False)
class Block(Described):
    name: str
    parameters: dict[str, Value]
    body: Sequence[s.Statement]
    environment: Environment
    source: Source
    local: frozenset[str]
    broken: bool
    """Whether a line of the body did not parse."""
    running: bool = False

    @property
    def description(self) -> str:
        return f"the block {self.name}"

    @cached_property
    def layer_results(self) -> set[str]:
        return _layer_results(self.body)


class Binder:
    """Matches calls to blocks' parameters."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._uses: dict[tuple[int, str], Use] = {}

    def wants_current(self, block: Block, positional: list[Value], keywords: dict[str, Value]) -> Use | None:
        """`TENSOR` if the first parameter gets the current tensor, or `UNCLEAR` if it does for want of a value."""
        names = list(block.parameters)
        if not names or block.parameters[names[0]] is not REQUIRED or names[0] in keywords:
            return None
        if positional and holds_tensor(positional[0]):
            return None
        if positional and positional[0] is UNKNOWN:  # it may be either, so take the reading that fits
            return Use.TENSOR if _misfit(block, len(positional), keywords) else None
        first = names[0]
        use = self._use(block, first)
        if use is Use.TENSOR or (first in _TENSOR_NAMES and use not in (Use.VALUE, Use.CALCULATED)):
            return Use.TENSOR
        # Whether the call fits as it is written, and whether it does with the current tensor in front.
        plain = not _misfit(block, len(positional), keywords)
        shifted = not _misfit(block, len(positional) + 1, keywords)
        if use in (Use.VALUE, Use.CALCULATED):
            if first in _TENSOR_NAMES:
                return Use.TENSOR if shifted else None
            return Use.UNCLEAR if use is Use.CALCULATED and shifted and not plain else None
        if plain and shifted:
            value = describe(positional[0])
            raise HNDLError(
                "E_BINDING",
                f"{value} could be for {first} or for {names[1]}: {block.name} does not show if {first} is a tensor",
                help=f"use keywords, {first}={value} or {names[1]}={value}; or, if {first} is the tensor, call it h",
            )
        if use is Use.UNCLEAR:
            return use if shifted else None
        return None if plain and use is Use.PROBABLE else Use.TENSOR

    def in_doubt(self, block: Block, positional: list[Value], keywords: dict[str, Value]) -> list[str]:
        """The parameters whose values depend on whether an unknown first argument is a tensor."""
        if not positional or positional[0] is not UNKNOWN or _misfit(block, len(positional) + 1, keywords):
            return []
        if next(iter(block.parameters.values())) is not REQUIRED:
            return []
        return list(block.parameters)[: len(positional) + 1]

    def bind(
        self, block: Block, positional: list[Value], keywords: dict[str, Value], implicit: bool
    ) -> dict[str, Value]:
        """The parameters' values. `implicit` says that the first of `positional` is the current tensor."""
        names = list(block.parameters)
        if problem := _misfit(block, len(positional), keywords, implicit):
            form = f"its parameters are {listing(names)}" if names else "it has no parameters"
            if implicit:
                form += f"; {names[0]} gets the current tensor, unless you write {names[0]}=..."
            elif names and positional and holds_tensor(positional[0]) and len(positional) < len(names):
                form += f"; the first tensor that you pass goes to {names[0]}, in place of the current one"
            raise HNDLError("E_ARGUMENT", f"{block.name} {problem}", help=form)
        return block.parameters | dict(zip(names, positional)) | keywords

    def _use(self, block: Block, name: str) -> Use:
        key = (id(block.body), name)
        if key not in self._uses:
            self._uses[key] = Use.UNCLEAR  # what a block that calls itself finds
            self._uses[key] = max(self._in_body(block, block.body, {name}), default=Use.UNREAD)
        return self._uses[key]

    def _in_body(self, block: Block, body: Sequence[s.Statement], names: set[str]) -> Iterator[Use]:
        """`names` are those that hold the parameter's value so far."""
        for statement in body:
            match statement.node:
                case s.Assign(targets=targets, value=value):
                    yield from self._in(block, value, names, Use.UNCLEAR)
                    copied = isinstance(value, s.Name) and value.name in names
                    for target in targets:
                        if isinstance(target, s.Name) and copied:
                            names.add(target.name)
                        else:
                            names.difference_update(s.names_in(target))
                case s.Return(value=value):
                    yield from self._in(block, value, names, Use.UNCLEAR)
                case s.For(target=target, values=values):
                    yield from self._in(block, values, names, Use.VALUE if isinstance(values, s.Name) else Use.UNCLEAR)
                    names.difference_update(s.names_in(target))
                    yield from self._in_body(block, statement.body, names)
                case s.Branch(test=test):
                    yield from self._in(block, test, names, Use.VALUE)
                    inside = set(names)  # the other branches still see the parameter
                    yield from self._in_body(block, statement.body, inside)
                case s.Def(parameters=parameters):
                    for _, default in parameters:
                        yield from self._in(block, default, names, Use.UNCLEAR)
                    yield from self._in_body(block, statement.body, names - {key.name for key, _ in parameters})
                case s.Broken():
                    yield Use.UNCLEAR

    def _in(self, block: Block, node: s.Node | None, names: set[str], place: Use) -> Iterator[Use]:
        """The uses in an expression. `place` is what the expression as a whole must be."""
        match node:
            case s.Name(name=name) if name in names:
                yield place
            case s.Binary() | s.Unary():
                for side in s.parts_of(node):
                    yield from self._in(block, side, names, _operand_place(block, node, place))
            case s.Index(value=value, position=position):
                yield from self._in(block, value, names, Use.TENSOR if isinstance(position, s.Tuple) else Use.VALUE)
                yield from self._in(block, position, names, Use.VALUE)
            case s.Comparison(operators=operators):
                is_about_none = "is" in operators or "is not" in operators
                for part in s.parts_of(node):
                    yield from self._in(block, part, names, Use.UNCLEAR if is_about_none else Use.VALUE)
            case s.Conditional(test=test, if_true=if_true, if_false=if_false):
                yield from self._in(block, test, names, Use.VALUE)
                for part in (if_true, if_false):
                    yield from self._in(block, part, names, place)
            case s.Comprehension(item=item, clauses=clauses):
                own = {name for loop, _ in clauses for name in s.names_in(loop.target)}
                yield from self._in(block, clauses[0].loop.values, names, Use.VALUE)
                yield from self._in(block, item, names - own, place)
            case s.Slice() | s.Not() | s.Logical() | s.Starred():
                for part in s.parts_of(node):
                    yield from self._in(block, part, names, Use.VALUE)
            case s.Attribute(value=value, name=s.Name(name="append" | "extend" | "pop")):
                yield from self._in(block, value, names, Use.VALUE)
            case s.Attribute(value=value):
                yield from self._in(block, value, names, Use.TENSOR)
            case s.Tuple(items=items):
                for item in items:
                    yield from self._in(block, item, names, place)
            case s.Dict(pairs=pairs):
                for part in (part for pair in pairs for part in pair):
                    yield from self._in(block, part, names, Use.VALUE)
            case s.Call(callee=callee, arguments=arguments):
                yield from self._in(block, callee, names, Use.VALUE)
                for index, (_, value) in enumerate(arguments):
                    matters = not isinstance(value, s.Call) and not names.isdisjoint(s.names_in(value))
                    wanted = self._place(block, node, index) if matters else Use.UNCLEAR
                    is_direct = isinstance(value, s.Name | s.Tuple)
                    if wanted is Use.TENSOR and not is_direct and not self._is_builtin(block, callee):
                        wanted = Use.UNCLEAR  # that is a guess from names, too weak to overrule arithmetic
                    yield from self._in(block, value, names, wanted)

    def _is_builtin(self, block: Block, callee: s.Node) -> bool:
        name = callee.name if isinstance(callee, s.Name) else ""
        return name in self.registry and not self.registry.is_custom(name) and not block.environment.owner(name)

    def _place(self, block: Block, call: s.Call, index: int) -> Use:
        """What must stand at one position of a call."""
        name = call.callee.name if isinstance(call.callee, s.Name) else ""
        if name == "range" or name in INITIALIZERS:
            return Use.VALUE
        owner = block.environment.owner(name)
        callee = owner.values.get(name) if owner else None
        if isinstance(callee, Block):
            return self._place_in_block(callee, call, index) or Use.UNCLEAR
        if name in FUNCTIONS and name not in RESERVED and not self.registry.is_custom(name):
            return Use.CALCULATED if name in self.registry else Use.VALUE  # sqrt(n) is a number, and sqrt(h) a layer
        try:
            return _place_in(self.registry[name], call, index) if name in self.registry else Use.UNCLEAR
        except HNDLError:  # the operator's file is broken, which its call will report
            return Use.UNCLEAR

    def _place_in_block(self, callee: Block, call: s.Call, index: int) -> Use:
        parameters = list(callee.parameters)
        if keyword := call.arguments[index][0]:
            return self._use(callee, keyword.name) if keyword.name in parameters else Use.VALUE
        positional = [value for key, value in call.arguments if key is None]
        if index == 0 and parameters and len(positional) == len(parameters):
            return Use.TENSOR if parameters[0] in _TENSOR_NAMES else self._use(callee, parameters[0])
        # It may be for this parameter or, after the current tensor, for the next.
        uses = {self._use(callee, parameter) for parameter in parameters[index : index + 2]}
        return uses.pop() if len(uses) == 1 else Use.UNCLEAR


def _operand_place(block: Block, node: s.Binary | s.Unary, place: Use) -> Use:
    """What the operands of some arithmetic must be, if the whole must be `place`."""
    symbol = node.operator if isinstance(node, s.Binary) else node.sign
    if symbol == "@" or place is Use.TENSOR:
        return Use.TENSOR
    if place is Use.VALUE or symbol in ("//", "%"):
        return Use.VALUE
    return Use.PROBABLE if _has_a_layer(node, block.layer_results) else Use.CALCULATED


def _has_a_layer(node: s.Node | None, results: Collection[str]) -> bool:
    """Whether some arithmetic surely has a tensor in it. `results` are the variables that hold one."""
    match node:
        case s.Name(name=name):
            return name in results
        case s.Call(callee=s.Name(name=name)):
            return name in RESERVED and name != "sum"
        case s.Binary() | s.Unary():
            return any(_has_a_layer(part, results) for part in s.parts_of(node))
    return False


def _layer_results(body: Sequence[s.Statement]) -> set[str]:
    """The names that a body assigns nothing but layers' results to."""
    results: set[str] = set()
    others: set[str] = set()
    statements = list(reversed(body))
    while statements:
        statement = statements.pop()
        statements += reversed(statement.body)
        if isinstance(node := statement.node, s.Assign):
            names = [name for target in node.targets for name in s.names_in(target)]
            (results if _has_a_layer(node.value, results) else others).update(names)
    return results - others


def _place_in(operator: Operator, call: s.Call, index: int) -> Use:
    ports = [port.name for port in operator.pattern.inputs]
    if keyword := call.arguments[index][0]:
        return Use.TENSOR if keyword.name in ports else Use.VALUE
    keywords = {key.name: value for key, value in call.arguments if key}
    positional = [value for key, value in call.arguments if key is None]
    if operator.pattern.inputs[0].variadic:
        return Use.TENSOR
    if not (operator.positional or operator.positional_rest):
        return Use.PROBABLE if operator.args and len(ports) == 1 else Use.TENSOR
    required = [port.name for port in operator.pattern.inputs if not port.optional and port.name not in keywords]
    if index >= len(required) or ports[0] in keywords or any(isinstance(v, s.Literal) for v in positional[:index]):
        return Use.VALUE
    if len(required) > 1:
        return Use.TENSOR
    if operator.positional_rest:
        return Use.UNCLEAR
    slots = operator.positional
    if len(positional) > room(operator, keywords):
        return Use.PROBABLE
    # Were it the tensor, the call would lack a required argument.
    lacking = any(operator.args[name].required and name not in keywords for name in slots[len(positional) - 1 :])
    return Use.VALUE if lacking and "policy" not in keywords else Use.UNCLEAR


def _misfit(block: Block, positional: int, keywords: dict[str, Value], implicit: bool = False) -> str:
    """Why this many values by position, and these keywords, do not fit."""
    names = list(block.parameters)
    if positional > len(names):
        written = positional - 1 if implicit else positional
        return f"gets {count(written, 'value')}, too many"
    if positional == len(names) and not keywords:
        return ""
    for key in keywords:
        if key not in names:
            return f"has no parameter {key}"
        if key in names[:positional]:
            return f"gets {key} twice"
    missing = [key for key in names[positional:] if block.parameters[key] is REQUIRED and key not in keywords]
    return f"needs {listing(missing)}" if missing else ""

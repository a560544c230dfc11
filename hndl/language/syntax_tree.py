"""The syntax tree. Offsets count from the start of the logical line, so equal lines share one tree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple


@dataclass(slots=True)
class Node:
    start: int
    end: int


@dataclass(slots=True)
class Literal(Node):
    value: int | float | str | bool | EllipsisType | None


@dataclass(slots=True)
class Name(Node):
    name: str


@dataclass(slots=True)
class Tuple(Node):
    items: list[Node]


@dataclass(slots=True)
class List(Tuple):
    pass


@dataclass(slots=True)
class Starred(Node):
    value: Node


class Clause(NamedTuple):
    """One `for` of a comprehension, with the `if`s that follow it."""

    loop: For
    tests: list[Node]


@dataclass(slots=True)
class Comprehension(Node):
    item: Node
    clauses: list[Clause]


@dataclass(slots=True)
class Dict(Node):
    pairs: list[tuple[Node, Node]]


@dataclass(slots=True)
class Unary(Node):
    sign: str
    operand: Node


@dataclass(slots=True)
class Binary(Node):
    left: Node
    operator: str
    right: Node
    is_update: bool = False
    """Whether it was written as `a += b`, which changes a list in place."""


@dataclass(slots=True)
class Comparison(Node):
    """A chain such as `0 < i <= n`."""

    operands: list[Node]
    operators: list[str]


@dataclass(slots=True)
class Logical(Node):
    """`a and b`, or `a or b`."""

    left: Node
    operator: str
    right: Node


@dataclass(slots=True)
class Not(Node):
    operand: Node


@dataclass(slots=True)
class Conditional(Node):
    test: Node
    if_true: Node
    if_false: Node


@dataclass(slots=True)
class Slice(Node):
    parts: list[Node | None]
    """The start, the stop and the step."""


@dataclass(slots=True)
class Index(Node):
    value: Node
    position: Node


@dataclass(slots=True)
class Attribute(Node):
    value: Node
    name: Name


@dataclass(slots=True)
class Call(Node):
    callee: Node
    arguments: list[tuple[Name | None, Node]]


@dataclass(slots=True)
class Assign(Node):
    """An assignment or, with no targets, an expression on its own."""

    targets: list[Node]
    value: Node


@dataclass(slots=True)
class Return(Node):
    value: Node | None


@dataclass(slots=True)
class For(Node):
    target: Node
    values: Node


@dataclass(slots=True)
class Branch(Node):
    """An `if`, an `elif` or an `else`. Those of one chain follow each other as statements."""

    word: str
    test: Node | None


@dataclass(slots=True)
class Import(Node):
    module: Name
    """Its name has the dots in it."""
    names: list[tuple[Name, Name]]
    """Each name there, with its name here. There are none for `import *`."""


@dataclass(slots=True)
class Def(Node):
    name: Name
    parameters: list[tuple[Name, Node | None]]


@dataclass(slots=True)
class Broken(Node):
    """A line that did not parse, and the names that it seems to define."""

    names: list[str]


@dataclass(slots=True)
class Statement:
    """A statement in its place: `base` is the offset of its logical line in the source."""

    base: int
    node: Node
    body: Sequence[Statement] = ()


def parts_of(node: Node | None) -> Sequence[Node | None]:
    """The expressions directly inside an expression, without the name that a call calls."""
    match node:
        case Tuple(items=parts) | Comparison(operands=parts):
            return parts
        case Slice(parts=bounds):
            return bounds
        case Binary(left=left, right=right) | Logical(left=left, right=right) | Index(value=left, position=right):
            return left, right
        case Unary(operand=part) | Not(operand=part) | Starred(value=part) | Attribute(value=part):
            return (part,)
        case Conditional(test=test, if_true=if_true, if_false=if_false):
            return test, if_true, if_false
        case Call(arguments=arguments):
            return [value for _, value in arguments]
        case Comprehension(item=item, clauses=clauses):
            return [item, *(part for loop, tests in clauses for part in (loop.values, *tests))]
    return ()


def names_in(node: Node | None) -> list[str]:
    """The names that an expression reads, or that a target binds."""
    found = []
    stack = [node]
    while stack:
        part = stack.pop()
        if isinstance(part, Name):
            found.append(part.name)
        stack += parts_of(part)
    return found


def bound_in(body: Iterable[Statement]) -> set[str]:
    """The names that statements assign. As in Python, these are local to a block."""
    names: set[str] = set()
    for statement in body:
        match statement.node:
            case Assign(targets=targets):
                for target in targets:
                    names.update(names_in(target))
            case For(target=target):
                names.update(names_in(target), bound_in(statement.body))
            case Branch():
                names.update(bound_in(statement.body))
            case Import(names=imported):
                names.update(here.name for _, here in imported)
    return names

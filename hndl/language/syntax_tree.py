"""The syntax tree. Offsets count from the start of the logical line, so equal lines share one tree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Node:
    start: int
    end: int


@dataclass(slots=True)
class Literal(Node):
    value: int | float | str | bool | None


@dataclass(slots=True)
class Name(Node):
    name: str


@dataclass(slots=True)
class Tuple(Node):
    items: list[Node]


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


def names_in(node: Node | None) -> list[str]:
    """The names that an expression reads, or that a target binds."""
    found = []
    stack = [node]
    while stack:
        match stack.pop():
            case Name(name=name):
                found.append(name)
            case Tuple(items=items):
                stack += items
            case Binary(left=left, right=right) | Index(value=left, position=right):
                stack += (left, right)
            case Unary(operand=operand):
                stack.append(operand)
            case Call(arguments=arguments):
                stack += [value for _, value in arguments]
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
    return names

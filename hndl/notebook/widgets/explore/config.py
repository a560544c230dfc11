"""A config's text, and the places in it that a control can rewrite."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ....errors import Edit, Fix, Span
from ....language import syntax_tree as s
from ....language.flags import header_start
from ....language.parsing import parse
from ....language.source import Source
from ....limits import Limits
from ....values import literal


class Config:
    """The source without its header, and with an assignment for each constant that the host passed."""

    source: Source
    statements: list[s.Statement]
    constants: dict[str, Any]
    """Those that are written as plain values. The others follow from them."""
    places: dict[str, Span]
    """Where each top-level name gets its first value."""

    def __init__(self, text: str, constants: Mapping[str, Any]) -> None:
        lines = [line for line in Source(text, Limits.of(None)).lines if header_start(line) is None]
        self._read("\n".join(lines).strip("\n"))
        if missing := [name for name in constants if name not in self.places]:
            assignments = "".join(f"{name} = {literal(constants[name])}\n" for name in missing)
            self._read(assignments + self.source.text)
        self._read(self.written(constants))

    def _read(self, text: str) -> None:
        self.source = Source(text, Limits.of(None))
        self.statements = parse(self.source, Limits.of(None))[0]
        self.places = {}
        self.constants = {}
        for statement in self.statements:
            for name, node in assignments(statement.node):
                if name not in self.places and name not in s.names_in(node):
                    self.places[name] = self.span(statement, node)
                    if (value := plain_value(node)) is not None:
                        self.constants[name] = value

    def span(self, statement: s.Statement, node: s.Node) -> Span:
        return self.source.span(statement.base + node.start, statement.base + node.end)

    def written(self, constants: Mapping[str, Any], *other_edits: Edit) -> str:
        """The text with these constants. A value that has not changed keeps its spelling."""
        edits = [
            Edit(self.places[name], literal(value))
            for name, value in constants.items()
            if repr(value) != repr(self.constants.get(name, ...))
        ]
        return Fix("", (*edits, *other_edits)).apply(self.source.text)


def assignments(node: s.Node) -> Iterator[tuple[str, s.Node]]:
    """Each name that a statement assigns an expression of its own, as in `a = 1` or `a, b = 1, 2`."""
    if not isinstance(node, s.Assign) or len(node.targets) != 1:
        return
    pairs = [(node.targets[0], node.value)]
    if isinstance(node.targets[0], s.Tuple) and isinstance(node.value, s.Tuple):
        pairs = list(zip(node.targets[0].items, node.value.items))
    for target, value in pairs:
        if isinstance(target, s.Name):
            yield target.name, value


def plain_value(node: s.Node) -> Any:
    """The value of a literal, a signed number or a tuple of these, and otherwise `None`."""
    if isinstance(node, s.Tuple):
        items = tuple(map(plain_value, node.items))
        return None if None in items else items
    if isinstance(node, s.Unary) and type(number := plain_value(node.operand)) in (int, float):
        return -number if node.sign == "-" else number
    return node.value if isinstance(node, s.Literal) else None

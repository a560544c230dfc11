"""A config's text, and the constants in it that a control can rewrite."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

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
    constants: dict[str, object]
    """Those that are written as plain values. The others are computed from them."""
    spans: dict[str, Span]
    """Where each top-level name gets its first value."""

    def __init__(self, text: str, constants: Mapping[str, object]) -> None:
        lines = [line for line in Source(text, Limits.of(None)).lines if header_start(line) is None]
        self._read("\n".join(lines).strip("\n"))
        unassigned = [name for name in constants if name not in self.spans]
        if unassigned:
            first_lines = "".join(f"{name} = {literal(constants[name])}\n" for name in unassigned)
            self._read(first_lines + self.source.text)
        # The host's value overrides one that the config assigns itself.
        self._read(self.written(constants))

    def _read(self, text: str) -> None:
        self.source = Source(text, Limits.of(None))
        self.statements, _ = parse(self.source, Limits.of(None))
        self.spans = {}
        self.constants = {}
        for statement in self.statements:
            for name, node in assignments(statement.node):
                if name in self.spans or name in s.names_in(node):
                    continue  # a later assignment, or an update such as `width = 2 * width`
                self.spans[name] = self.span(statement, node)
                value = plain_value(node)
                if value is not None:
                    self.constants[name] = value

    def span(self, statement: s.Statement, node: s.Node) -> Span:
        return self.source.span(statement.base + node.start, statement.base + node.end)

    def written(self, constants: Mapping[str, object], *other_edits: Edit) -> str:
        """The text with these constants. A value that has not changed keeps its spelling."""
        edits = [
            Edit(self.spans[name], literal(value))
            for name, value in constants.items()
            if repr(value) != repr(self.constants.get(name, ...))
        ]
        return Fix("", (*edits, *other_edits)).apply(self.source.text)


def assignments(node: s.Node) -> Iterator[tuple[str, s.Node]]:
    """Each name that a statement assigns an expression of its own, as in `a = 1` or `a, b = 1, 2`."""
    if not isinstance(node, s.Assign) or len(node.targets) != 1:
        return
    left = node.targets[0]
    if isinstance(left, s.Tuple) and isinstance(node.value, s.Tuple):
        pairs = list(zip(left.items, node.value.items))
    else:
        pairs = [(left, node.value)]
    for target, value in pairs:
        if isinstance(target, s.Name):
            yield target.name, value


def plain_value(node: s.Node) -> object:
    """The value of a literal, a signed number or a tuple of these, and otherwise `None`."""
    if isinstance(node, s.Literal):
        return node.value
    if isinstance(node, s.Tuple):
        items = tuple(map(plain_value, node.items))
        if None not in items:
            return items
    if isinstance(node, s.Unary):
        number = plain_value(node.operand)
        if isinstance(number, int | float) and not isinstance(number, bool):
            return -number if node.sign == "-" else number
    return None

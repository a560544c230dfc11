"""Find the numbers that a config writes in place, as in `linear(64)` or `range(3)`, and give each a label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....errors import Span
from ....language import syntax_tree as s
from ....plan import Analysis
from ....text import shorten
from .config import Config, assignments, plain_value

_MAGIC_LINES = 1
"""The `%%hndl` line stands above the config, and counts in the cell's line numbers."""
_TENSOR_PARAMETERS = ("h", "x")


class Number(NamedTuple):
    """A number, a bool or a tuple of them, and where the config has it."""

    span: Span
    value: object


def find_numbers(config: Config, analysis: Analysis) -> dict[str, Number]:
    """The numbers by label, such as `line 2: linear out_features`. `analysis` is that of the config's cell."""
    constant_spans = {config.spans[name] for name in config.constants}
    found: dict[str, Number] = {}
    seen: Counter[str] = Counter()
    for role, number in _Finder(config, analysis).in_body(config.statements):
        if number.span in constant_spans:
            continue  # it has a control under its own name
        label = f"line {number.span.line + _MAGIC_LINES}: {role}"
        seen[label] += 1
        if seen[label] > 1:
            label += f" ({seen[label]})"
        found[label] = number
    return found


class _Finder:
    """Walks the statements in the order of the text, and yields each number with its role."""

    def __init__(self, config: Config, analysis: Analysis) -> None:
        self._config = config
        self._registry = analysis.registry
        self._nodes_by_position = {(node.span.line, node.span.column): node for node in analysis.nodes if node.span}
        self._block_parameters: dict[str, list[str]] = {}

    def in_body(self, statements: Sequence[s.Statement]) -> Iterator[tuple[str, Number]]:
        for statement in statements:
            node = statement.node
            if isinstance(node, s.Def):
                self._block_parameters[node.name.name] = [parameter.name for parameter, _ in node.parameters]
            for role, expression in _expressions(node):
                yield from self._in_expression(statement, expression, role)
            yield from self.in_body(statement.body)

    def _in_expression(self, statement: s.Statement, node: s.Node, role: str) -> Iterator[tuple[str, Number]]:
        value = plain_value(node)
        if _is_numeric(value):
            yield role, Number(self._config.span(statement, node), value)
            return
        for part_role, part in self._parts(statement, node, role):
            yield from self._in_expression(statement, part, part_role)

    def _parts(self, statement: s.Statement, node: s.Node, role: str) -> list[tuple[str, s.Node]]:
        """The expressions inside one. A mapping, as in `init={...}`, and the position in `t[0]` hold no sizes."""
        match node:
            case s.Tuple(items=items):
                return [(f"{role}[{index}]", item) for index, item in enumerate(items)]
            case s.Unary(operand=inner) | s.Index(value=inner):
                return [(role, inner)]
            case s.Binary(left=left, operator=operator, right=right):
                owner = role.partition(" ")[0]  # an operand is not the argument, so it does not get that name
                return [
                    (f"{owner} … {operator} {self._quote(statement, right)}", left),
                    (f"{owner} {self._quote(statement, left)} {operator} …", right),
                ]
            case s.Call(callee=s.Name(name=callee), arguments=arguments):
                positional_names = iter(self._positional_names(statement, node, callee))
                parts = []
                for keyword, value in arguments:
                    name = keyword.name if keyword else next(positional_names)
                    parts.append((f"{callee} {name}".rstrip(), value))
                return parts
        return []

    def _quote(self, statement: s.Statement, node: s.Node) -> str:
        return shorten(self._config.source.covered(self._config.span(statement, node)), 16)

    def _positional_names(self, statement: s.Statement, call: s.Call, callee: str) -> list[str]:
        """The name of each argument that is passed by position, or its number where the name is not certain."""
        passed = [value for keyword, value in call.arguments if keyword is None]
        keywords = {keyword.name for keyword, _ in call.arguments if keyword}
        span = self._config.span(statement, call)
        node = self._nodes_by_position.get((span.line + _MAGIC_LINES, span.column))
        names: list[str] = []
        if callee == "range":
            names = [""] if len(passed) == 1 else ["start", "stop", "step"]
        elif callee in self._block_parameters and passed:
            names = _parameters_filled(self._block_parameters[callee], passed)
        elif node and callee in self._registry and not self._registry[callee].positional_rest:
            by_position = set(node.written) - keywords
            names = [name for name in self._registry[callee].positional if name in by_position]
            names = ["input"] * (len(passed) - len(names)) + names  # the tensors come first
        unnamed = [f"argument {index + 1}" for index in range(len(names), len(passed))]
        return names + unnamed


def _expressions(node: s.Node) -> list[tuple[str, s.Node]]:
    """What a statement evaluates, each with the name that it goes to."""
    match node:
        case s.Assign(value=value):
            return list(assignments(node)) or [("value", value)]
        case s.For(target=target, values=values):
            return [(f"for {', '.join(reversed(s.names_in(target)))}", values)]
        case s.Def(name=block, parameters=parameters):
            return [(f"{block.name} default {name.name}", default) for name, default in parameters if default]
        case s.Return(value=value) if value:
            return [("return", value)]
    return []


def _parameters_filled(parameters: list[str], passed: list[s.Node]) -> list[str]:
    """The parameters of a block that these arguments go to. Its first may take the current tensor without one."""
    if len(passed) == len(parameters):
        return parameters
    if parameters and parameters[0] in _TENSOR_PARAMETERS and isinstance(passed[0], s.Literal | s.Binary):
        return parameters[1:]
    return []


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_numeric, value))
    return isinstance(value, int | float)

"""The variables and blocks that can be named at a place in the text."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..errors import HNDLError, Span
from ..language import syntax_tree as s
from ..language.blocks import REQUIRED, Block
from ..language.parsing import parse
from ..language.source import Source
from ..language.tensors import Tensor, Uncalled, describe
from ..limits import Limits
from ..operator.declaration import Operator
from ..shapes import format_shape
from ..supplied import SuppliedCode, SuppliedNetwork
from .cursor import OpenCall, plain_value
from .document import Document, is_constant
from .hints import first_to_last

_FIRST_PASS = " in the first pass"
_LIMITS = Limits.of(None)
_NAME_OR_CALL = re.compile(r"(?P<name>[^\W\d]\w*)\s*(?P<call>\()?")


class Variable(NamedTuple):
    kind: Literal["tensor", "constant", "block"]
    detail: str = ""
    """Its shape or value, where that is known."""
    parameters: tuple[str, ...] = ()
    """Those of a block, as its `def` writes them."""
    value: object = None
    """That of a constant which is the same each time."""
    guessed: bool = False
    """Whether it is a block's parameter or a loop's variable, which may be a tensor as well as a constant."""
    made_by: str | None = None
    """The id of the node that gave a tensor, the first time."""


class Scope(dict[str, Variable]):
    """The names that the text defines before `offset`, in the order in which they first appear."""

    def __init__(self, document: Document, offset: int) -> None:
        for port in document.analysis.inputs:
            self[port.name] = Variable("tensor", format_shape(port.shape) if port.shape else "")
        for name, value in document.constants.items():
            self[name] = Variable("constant", document.show(value), value=value)
        for name in document.unknowns.constants:
            self[name] = Variable("constant", guessed=True)
        for name, supplied in document.analysis.registry.supplied.items():
            self[name] = _callable(supplied) or self[name]
        with contextlib.suppress(HNDLError):  # a text beyond the limits defines no more than that
            _ScopeReader(self, document, offset).read()

    def is_tensor(self, text: str) -> bool:
        """Whether an argument, as written, passes a tensor."""
        match = _NAME_OR_CALL.match(text)
        if match is None:
            return False
        variable = self.get(match["name"])
        return bool(match["call"]) or (variable is not None and variable.kind == "tensor")

    def is_guessed(self, text: str) -> bool:
        """Whether an argument, as written, may as well be a tensor as a constant."""
        name = text.strip()
        return name in self and self[name].guessed

    def value_of(self, text: str) -> object:
        name = text.strip()
        return self[name].value if name in self else plain_value(text)

    def parameters(self, call: OpenCall, operator: Operator) -> list[str | None]:
        """The argument of `operator` that each one of a call's fills. A tensor passed by position fills none."""
        names: list[str | None] = []
        unfilled = iter(operator.positional)
        among_tensors = True
        for keyword, text in call.arguments:
            among_tensors = among_tensors and not keyword and self.is_tensor(text)
            if keyword or among_tensors:
                names.append(keyword)
            else:
                names.append(next(unfilled, operator.positional_rest))
        return names


class _ScopeReader:
    """Fills a scope from the statements before the cursor, with the values that the analysis gave them."""

    def __init__(self, scope: Scope, document: Document, offset: int) -> None:
        self._scope = scope
        self._document = document
        self._overrides = {name: scope[name] for name in (*document.constants, *document.unknowns.constants)}

        cursor_line = document.text[:offset].rpartition("\n")[2]
        self._indent = len(cursor_line) - len(cursor_line.lstrip())
        # The magic's line is empty in the body, so the cursor's place is measured from the end.
        after_cursor = len(document.text) - offset
        self._source = Source(document.body[: max(0, len(document.body) - after_cursor)], _LIMITS)

    def read(self) -> None:
        statements, problems = parse(self._source, _LIMITS)
        lines = self._source.lines
        if ";" in lines[-1] and any(problem.line == len(lines) for problem in problems):
            # The unfinished statement at the cursor would take those before it on its line with it.
            self._source = Source(self._source.text.rpartition(";")[0], _LIMITS)
            statements, _ = parse(self._source, _LIMITS)
        self._read(statements, reaches_cursor=True, top_level=True)

    def _read(self, statements: Sequence[s.Statement], reaches_cursor: bool, top_level: bool = False) -> None:
        for statement in statements:
            node = statement.node
            span = self._source.span(statement.base + node.start, statement.base + node.end)
            is_last = reaches_cursor and statement is statements[-1]
            holds_cursor = is_last and (self._indent >= span.column or span.line == len(self._source.lines))
            if isinstance(node, s.Def):
                self._define(node, statement, holds_cursor)
                continue
            if isinstance(node, s.For):
                self._enter_loop(node, statement, holds_cursor)
            elif isinstance(node, s.Assign):
                self._assign(node, span, top_level)
            elif isinstance(node, s.Import):
                self._import(node, span)
            elif isinstance(node, s.Broken):
                is_being_typed = is_last and not statement.body
                if not is_being_typed:
                    self._scope.update(dict.fromkeys(node.names, Variable("tensor")))
            self._read(statement.body, is_last)

    def _define(self, node: s.Def, statement: s.Statement, holds_cursor: bool) -> None:
        parameters = tuple(
            self._source.text[statement.base + name.start : statement.base + (default or name).end]
            for name, default in node.parameters
        )
        self._scope[node.name.name] = Variable("block", f"({', '.join(parameters)})", parameters)
        if not holds_cursor:
            return
        for position, (name, default) in enumerate(node.parameters):
            likely_tensor = position == 0 and not default
            self._scope[name.name] = Variable("tensor" if likely_tensor else "constant", guessed=not default)
        self._read(statement.body, reaches_cursor=True)

    def _import(self, node: s.Import, span: Span) -> None:
        self._scope.update({here.name: Variable("block") for _, here in node.names})
        for imported in self._document.values_at(span.line, span.column):
            assert isinstance(imported, dict)
            self._scope.update({name: self._variable([value], is_call=False) for name, value in imported.items()})

    def _enter_loop(self, node: s.For, statement: s.Statement, holds_cursor: bool) -> None:
        if holds_cursor:
            for name in self._assigned_in_loop(statement.base + node.start):
                known = self._scope.get(name)
                if known and known.detail and not known.detail.endswith(_FIRST_PASS):
                    self._scope[name] = known._replace(detail=known.detail + _FIRST_PASS, value=None)
        is_range = isinstance(node.values, s.Call) and s.names_in(node.values.callee) == ["range"]
        self._scope.update(dict.fromkeys(s.names_in(node.target), Variable("constant", guessed=not is_range)))

    def _assigned_in_loop(self, start: int) -> set[str]:
        """The names that the loop at this offset assigns, after the cursor too."""
        statements, _ = parse(Source(self._document.body, _LIMITS), _LIMITS)
        for statement in _at_any_depth(statements):
            if statement.base + statement.node.start == start:
                return s.bound_in(statement.body)
        return set()

    def _assign(self, node: s.Assign, span: Span, top_level: bool) -> None:
        values = self._document.values_at(span.line, span.column)
        for target in node.targets:
            self._bind(target, values, is_call=isinstance(node.value, s.Call))
            if not top_level:
                continue
            for name in s.names_in(target):  # --use replaces the first such assignment
                if name in self._overrides and name not in s.names_in(node.value):
                    self._scope[name] = self._overrides.pop(name)

    def _bind(self, target: s.Node, values: list[object], is_call: bool) -> None:
        """`values` has what the target was given each time that its statement was reached."""
        if isinstance(target, s.Starred):
            self._bind(target.value, [], is_call=False)
        elif isinstance(target, s.Tuple):
            fitting = [value for value in values if type(value) is tuple and len(value) == len(target.items)]
            for position, item in enumerate(target.items):
                self._bind(item, [value[position] for value in fitting], is_call)
        elif isinstance(target, s.Name):
            self._scope[target.name] = self._variable(values, is_call)

    def _variable(self, values: list[object], is_call: bool) -> Variable:
        if values and (layer := _callable(values[0])):
            return layer
        shown = [self._document.show(value) for value in values]
        detail = first_to_last(shown) if shown and all(shown) else ""
        if values and all(map(is_constant, values)):
            return Variable("constant", detail, value=values[0] if len(set(shown)) == 1 else None)
        is_tensor = is_call or any(isinstance(value, Tensor) for value in values)
        ref = values[0].ref if values and isinstance(values[0], Tensor) else None
        return Variable("tensor" if is_tensor else "constant", detail, made_by=ref.node if ref else None)


def _callable(value: object) -> Variable | None:
    """A value that is called like a block: one from another file, an operator, or the user's own."""
    if isinstance(value, Block):
        defaults = value.parameters.items()
        parameters = tuple(name if item is REQUIRED else f"{name}={_written(item)}" for name, item in defaults)
    elif isinstance(value, SuppliedNetwork):
        parameters = tuple(value.graph.contract.inputs)
    elif isinstance(value, SuppliedCode):
        parameters = value.parameters
    else:
        return Variable("block") if isinstance(value, Uncalled) else None
    return Variable("block", f"({', '.join(parameters)})", parameters)


def _written(value: object) -> str:
    return value.name if isinstance(value, Block | Uncalled) else describe(value)


def _at_any_depth(statements: Sequence[s.Statement]) -> Iterator[s.Statement]:
    for statement in statements:
        yield statement
        yield from _at_any_depth(statement.body)

"""The variables and blocks that can be named at a place in the text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ..errors import HNDLError
from ..language import syntax_tree as s
from ..language.parsing import parse
from ..language.source import Source
from ..language.tensors import Tensor
from ..limits import Limits
from ..operator.declaration import Operator
from ..shapes import format_shape
from .cursor import Call, plain_value
from .document import Document, is_constant
from .hints import span_of

_FIRST_PASS = " in the first pass"


class Variable(NamedTuple):
    kind: Literal["tensor", "constant", "block"]
    detail: str = ""
    """Its shape or value, where that is known."""
    parameters: tuple[str, ...] = ()
    """Those of a block, as its `def` writes them."""
    value: Any = None
    """That of a constant which is the same each time."""
    guessed: bool = False
    """Whether it is a block's parameter, whose kind only the calls decide."""


def _within(statements: list[s.Statement]) -> Iterator[s.Statement]:
    for statement in statements:
        yield statement
        yield from _within(statement.body)


class Scope(dict[str, Variable]):
    """The names that the text defines before `offset`."""

    def __init__(self, document: Document, offset: int) -> None:
        self._document = document
        for port in document.analysis.inputs:
            self[port.name] = Variable("tensor", format_shape(port.shape) if port.shape else "")
        for name, value in document.constants.items():
            self[name] = Variable("constant", document.show(value), value=value)
        self._overrides = {name: self[name] for name in document.constants}
        text = "\n".join(document.lines)
        self._indent = len(re.split(r"\S", text[:offset].rpartition("\n")[2])[0])
        try:
            # The magic's line is empty in the body, so the end is measured from behind.
            behind = len(text) - offset
            self._source = Source(document.body[: max(0, len(document.body) - behind)], Limits.of(None))
            statements, problems = parse(self._source, Limits.of(None))
            line = self._source.lines[-1]
            if ";" in line and any(problem.line == len(self._source.lines) for problem in problems):
                # The unfinished statement at the cursor would take those before it on its line with it.
                self._source = Source(self._source.text.rpartition(";")[0], Limits.of(None))
                statements = parse(self._source, Limits.of(None))[0]
            self._read(statements, last=True, top=True)
        except HNDLError:
            pass

    def _read(self, statements: list[s.Statement], last: bool, top: bool = False) -> None:
        for statement in statements:
            node, base = statement.node, statement.base
            span = self._source.span(base + node.start, base + node.end)
            around = last and statement is statements[-1]
            inside = around and (self._indent >= span.column or span.line == len(self._source.lines))
            if isinstance(node, s.Def):
                texts = [self._source.text[base + name.start : base + (v or name).end] for name, v in node.parameters]
                self[node.name.name] = Variable("block", f"({', '.join(texts)})", tuple(texts))
                if inside:
                    for position, (name, default) in enumerate(node.parameters):
                        self[name.name] = Variable("constant" if position or default else "tensor", guessed=not default)
                    self._read(statement.body, last=True)
                continue
            if isinstance(node, s.For):
                for word in self._assigned_in_loop(base + node.start) if inside else ():
                    if (old := self.get(word)) and old.detail and not old.detail.endswith(_FIRST_PASS):
                        self[word] = old._replace(detail=old.detail + _FIRST_PASS, value=None)
                self.update(dict.fromkeys(s.names_in(node.target), Variable("constant")))
            elif isinstance(node, s.Assign):
                values = next((v for key, v in self._document.values.items() if key[:2] == span[:2]), [])
                for target in node.targets:
                    self._bind(target, values, isinstance(node.value, s.Call))
                    for word in s.names_in(target) if top else ():  # --use replaces the first such assignment
                        if word in self._overrides and word not in s.names_in(node.value):
                            self[word] = self._overrides.pop(word)
            elif isinstance(node, s.Broken) and not (around and not statement.body):
                self.update(dict.fromkeys(node.names, Variable("tensor")))
            self._read(statement.body, around)

    def _assigned_in_loop(self, start: int) -> set[str]:
        """The names that the loop at this offset assigns, after the cursor too."""
        whole = _within(parse(Source(self._document.body, Limits.of(None)), Limits.of(None))[0])
        body = next((item.body for item in whole if item.base + item.node.start == start), [])
        return s.bound_in(body)

    def _bind(self, target: s.Node, values: list[Any], called: bool) -> None:
        if isinstance(target, s.Tuple):
            fitting = [value for value in values if type(value) is tuple and len(value) == len(target.items)]
            for position, item in enumerate(target.items):
                self._bind(item, [value[position] for value in fitting], called)
        elif isinstance(target, s.Name):
            shown = [self._document.show(value) for value in values]
            detail = span_of(shown) if shown and all(shown) else ""
            if values and all(map(is_constant, values)):
                self[target.name] = Variable("constant", detail, value=values[0] if len(set(shown)) == 1 else None)
            else:
                tensor = called or any(isinstance(value, Tensor) for value in values)
                self[target.name] = Variable("tensor" if tensor else "constant", detail)

    def is_tensor(self, text: str) -> bool:
        """Whether an argument, as written, passes a tensor."""
        match = re.match(r"([^\W\d]\w*)\s*(\()?", text)
        return bool(match and (match[2] or (match[1] in self and self[match[1]].kind == "tensor")))

    def is_guessed(self, text: str) -> bool:
        """Whether an argument, as written, may as well be a tensor as a constant."""
        name = text.strip()
        return name in self and self[name].guessed

    def value_of(self, text: str) -> Any:
        name = text.strip()
        return self[name].value if name in self else plain_value(text)

    def parameters(self, call: Call, operator: Operator) -> list[str | None]:
        """The argument of `operator` that each one of a call's fills. A tensor passed by position fills none."""
        names: list[str | None] = []
        free, leading = list(operator.positional), True
        for keyword, text in call.arguments:
            leading = leading and not keyword and self.is_tensor(text)
            names.append(keyword or (None if leading else free.pop(0) if free else operator.positional_rest))
        return names

"""Edit the text of a definition in place, which keeps its comments and its layout."""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..operator.decorator import operator
from ..registry import Registry
from .source_index import read

_DESCRIPTIVE_METHODS = ("extra_repr",)


class SourceEdit(NamedTuple):
    """Lines count from 1, and columns are offsets in UTF-8, as in `ast`."""

    line: int
    column: int
    end_line: int
    end_column: int
    text: str


def replacing(node: ast.expr, text: str) -> SourceEdit:
    return SourceEdit(node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0, text)


def edited_text(lines: Sequence[bytes], statement: ast.stmt, edits: Iterable[SourceEdit]) -> str:
    """The text of a statement in the file `lines`, with its decorators, after the edits."""
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    text = list(lines[first - 1 : statement.end_lineno])
    for edit in sorted(edits, reverse=True):  # from the end, so that the other positions stay right
        start = edit.line - first
        end = edit.end_line - first
        text[start : end + 1] = [text[start][: edit.column] + edit.text.encode() + text[end][edit.end_column :]]
    return b"\n".join(text).decode()


def trimmed(statement: ast.stmt, module: str) -> tuple[ast.stmt, list[SourceEdit]]:
    """A class without its declaration and the methods that only describe it, and the edits that cut those out."""
    if not isinstance(statement, ast.ClassDef):
        return statement, []
    lines = read(module).lines
    kept = copy.copy(statement)
    cuts = []

    kept.decorator_list = []
    for decorator in statement.decorator_list:
        if _declares_an_operator(decorator, module):
            cuts.append(SourceEdit(decorator.lineno, 0, (decorator.end_lineno or 0) + 1, 0, ""))
        else:
            kept.decorator_list.append(decorator)

    kept.body = statement.body[:1]
    for previous, member in zip(statement.body, statement.body[1:]):
        if isinstance(member, ast.FunctionDef) and member.name in _DESCRIPTIVE_METHODS:
            start = previous.end_lineno or 0
            end = member.end_lineno or 0
            cuts.append(SourceEdit(start, len(lines[start - 1]), end, len(lines[end - 1]), ""))
        else:
            kept.body.append(member)
    return kept, cuts


def _declares_an_operator(decorator: ast.expr, module: str) -> bool:
    """Whether it is `@operator(...)`, `@hndl.operator(...)`, `@registry.operator(...)` or `@registry.add`."""
    function = _value_of(decorator.func if isinstance(decorator, ast.Call) else decorator, module)
    if function is operator or function is sys.modules["hndl.operator"]:  # the package can be called too
        return True
    return isinstance(getattr(function, "__self__", None), Registry)


def _value_of(node: ast.expr, module: str) -> object:
    """What a dotted name means at the top level of a module, or `None` for any other expression."""
    if isinstance(node, ast.Name):
        return vars(sys.modules[module]).get(node.id)
    if isinstance(node, ast.Attribute):
        return getattr(_value_of(node.value, module), node.attr, None)
    return None

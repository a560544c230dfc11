"""Read a module's source: what each name at the top level is, and which names a statement takes from there."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Iterator
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Imported(NamedTuple):
    """`from module import name`, or `import module` when the name is empty."""

    module: str
    name: str = ""

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_ours(self) -> bool:
        return self.package == "hndl"


class Reference(NamedTuple):
    """A use of a top-level name. `parent` is the expression or statement around it."""

    node: ast.Name
    parent: ast.AST
    in_annotation: bool


class File(NamedTuple):
    lines: list[bytes]
    """As bytes, in which `ast` counts columns."""
    bindings: dict[str, Imported | ast.stmt]


@functools.cache
def read(module_name: str) -> File:
    module = importlib.import_module(module_name)
    text = inspect.getsource(module)
    bindings: dict[str, Imported | ast.stmt] = {}
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                name = alias.asname or alias.name.partition(".")[0]
                bindings[name] = Imported(alias.name if alias.asname else name)
        elif isinstance(statement, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * statement.level + (statement.module or ""), module.__package__)
            for alias in statement.names:
                name = alias.asname or alias.name
                bindings[name] = Imported(origin, alias.name)
                value = getattr(module, name, None)
                if Imported(origin).is_ours and inspect.ismodule(value):
                    bindings[name] = Imported(value.__name__)
        else:
            bindings.update(dict.fromkeys(defined_by(statement), statement))
    return File(text.encode().split(b"\n"), bindings)


def defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return list(_bound(statement))
    return []


def _bound(scope: ast.AST) -> Iterator[str]:
    """The names that a scope binds itself."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler) and node.name:
            yield node.name
        if not isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            yield from _bound(node)


def references(node: ast.AST, local: frozenset[str] = frozenset(), in_annotation: bool = False) -> Iterator[Reference]:
    """The names under `node` that no function or comprehension in it binds."""
    inner = local
    if isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS)):
        inner = local | frozenset(_bound(node))
    for field, value in ast.iter_fields(node):
        # A function's defaults, annotations and decorators are evaluated outside it.
        scope = local if field in ("args", "returns", "decorator_list") else inner
        annotating = in_annotation or field in ("annotation", "returns")
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.Name):
                if child.id not in scope:
                    yield Reference(child, node, annotating)
            elif isinstance(child, ast.AST):
                yield from references(child, scope, annotating)

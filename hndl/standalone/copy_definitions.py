"""Copy definitions out of HNDL's own source, each with the helpers that it reaches and nothing else.

So an operator has one implementation, which the exported file repeats word for word.
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
import sys
from typing import Any

from torch import nn

from ..errors import HNDLError
from ..operator.arguments import Arg
from ..operator.declaration import operator
from .codegen import Code, Names, after, flat, lines_of, literal
from .source_index import Imported, Reference, defined_by, read, references
from .support import LeftOut

_LEFT_OUT = ("extra_repr",)
_PRAGMA = re.compile(r"  # (type: ignore|noqa|fmt: skip).*")
_SUPPORT = f"{__package__}.support"
_STAND_INS = {
    Imported("hndl.errors", "HNDLError"): Imported(_SUPPORT, "NetworkError"),
    Imported("hndl.pretrained.request", "refuse"): Imported(_SUPPORT, "refusal"),
}

Edit = tuple[int, int, int, int, str]
"""The first line and column, the last line and column, and what goes there."""


class Bundle:
    """The top level of the exported file, but for the model's class."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self._in_use: set[type] = set()
        self.definitions: list[str] = []
        self._imports: dict[Imported, str] = {}
        self._copied: dict[Imported, str] = {}
        self._constants: dict[str, str] = {}
        self._complete: set[Imported] = set()
        self.torch, self.nn = names.take("torch"), self.imported(Imported("torch", "nn"), "nn")
        self._imports[Imported("torch")] = self.torch

    def imported(self, what: Imported, wish: str) -> str:
        if what not in self._imports:
            self._imports[what] = self.names.take(wish)
        return self._imports[what]

    def literal(self, value: Any) -> Code:
        return literal(value, self.torch)

    def constant(self, wish: str, code: Code) -> str:
        """Give a value a name at the top level, once."""
        if (text := flat(code)) not in self._constants:
            self._constants[text] = name = self.names.take(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", wish).upper())
            self.definitions.append("\n".join(lines_of(after(f"{name} = ", code))))
        return self._constants[text]

    def expect(self, layer: nn.Module) -> None:
        """Say that a layer's class will be included. The kinds of part that no such layer has are left out."""
        for part in layer.modules():
            self._in_use.update(cls for value in (part, *vars(part).values()) for cls in type(value).__mro__)

    def include(self, definition: Any, wish: str = "") -> str:
        """Copy one of HNDL's classes or functions, and give its name in the new file."""
        return self._copy(_origin(Imported(definition.__module__, definition.__name__)), wish)

    def import_lines(self) -> list[str]:
        """The standard library's imports, a blank line, and the others."""
        groups: dict[bool, dict[str, list[str]]] = {True: {}, False: {}}
        for (module, name), alias in sorted(self._imports.items(), key=lambda item: (bool(item[0].name), item[0])):
            spelled = (name or module) + ("" if alias == (name or module) else f" as {alias}")
            group = groups[module.partition(".")[0] in sys.stdlib_module_names]
            group.setdefault(f"from {module} import " if name else f"import {spelled}", []).append(spelled * bool(name))
        standard, others = ([start + ", ".join(rest) for start, rest in group.items()] for group in groups.values())
        return [*standard, *[""] * bool(standard), *others]

    def _copy(self, what: Imported, wish: str = "") -> str:
        if not what.is_ours:
            return self.imported(what, wish or what.name or what.module)
        if what not in self._copied:
            statement = read(what.module).bindings.get(what.name)
            if not isinstance(statement, ast.stmt):
                raise _uncopyable(what, "is not defined at the top level of its file")
            siblings = [Imported(what.module, name) for name in defined_by(statement)]
            for sibling in siblings:
                self._copied[sibling] = self.names.take(wish if wish and sibling == what else sibling.name)
            if self._is_spare(what):
                self.definitions.append(f"class {self._copied[what]}({self.include(LeftOut)}): ...")
            else:
                self.definitions.append(self._text(what, statement))
            self._complete.update(siblings)
        return self._copied[what]

    def _is_spare(self, what: Imported) -> bool:
        """Whether it is a kind of layer that none of the network's layers has inside it."""
        cls = vars(sys.modules[what.module]).get(what.name)
        is_layer = isinstance(cls, type) and any("__call__" in vars(base) for base in cls.__mro__)
        return is_layer and what.module.startswith("hndl.operators.") and cls not in self._in_use

    def _text(self, what: Imported, statement: ast.stmt) -> str:
        lines, (kept, cuts) = read(what.module).lines, _trimmed(statement, what.module)
        if any(_imports_ours(node) for node in ast.walk(kept)):
            raise _uncopyable(what, "imports from hndl inside a function")
        # What runs comes first, so that an annotation can name whatever that has brought along.
        found = sorted(references(kept), key=lambda reference: reference.in_annotation)
        edits = [*cuts, *filter(None, (self._rewritten(what, reference, kept) for reference in found))]
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            column = lines[statement.lineno - 1].index(b" ") + 1
            edits.append((statement.lineno, column, statement.lineno, column + len(what.name), self._copied[what]))
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        text = lines[first - 1 : statement.end_lineno]
        for line, column, last, end, new in sorted(edits, reverse=True):
            text[line - first : last - first + 1] = [
                text[line - first][:column] + new.encode() + text[last - first][end:]
            ]
        return _PRAGMA.sub("", b"\n".join(text).decode()).strip()

    def _rewritten(self, user: Imported, reference: Reference, statement: ast.stmt) -> Edit | None:
        node, parent, in_annotation = reference
        if isinstance(node.ctx, ast.Store) and isinstance(statement, ast.ClassDef):
            return None  # an attribute of the class
        if isinstance(parent, ast.Attribute) and isinstance(arg := vars(sys.modules[user.module]).get(node.id), Arg):
            return _replacing(parent, flat(self.literal(getattr(arg, parent.attr))))  # as in EPSILON.default
        place: ast.expr = node
        if node.id in read(user.module).bindings:
            target = _origin(Imported(user.module, node.id))
            if target.is_ours and not target.name and isinstance(parent, ast.Attribute):
                place, target = parent, _origin(Imported(target.module, parent.attr))
            if not (in_annotation and target.is_ours and target not in self._complete):
                name = self._copy(target, "" if target.is_ours else node.id)
                return None if name == ast.unparse(place) else _replacing(place, name)
        elif not in_annotation or hasattr(builtins, node.id):
            return None
        # A type that only an annotation names is not worth its own source.
        whole = parent if isinstance(parent, ast.Subscript) and parent.value is node else place
        return _replacing(whole, self.imported(Imported("typing", "Any"), "Any"))


def _origin(what: Imported) -> Imported:
    """Follow a name through HNDL's imports, to its definition or out of the package."""
    while what.is_ours and what.name:
        what = _STAND_INS.get(what, what)
        if not isinstance(binding := read(what.module).bindings.get(what.name), Imported):
            break
        what = binding
    return what


def _trimmed(statement: ast.stmt, module: str) -> tuple[ast.stmt, list[Edit]]:
    """A class without its declaration, and without the methods that only describe it."""
    if not isinstance(statement, ast.ClassDef):
        return statement, []
    kept, lines, scope = copy.copy(statement), read(module).lines, vars(sys.modules[module])
    declarations = [
        node
        for node in statement.decorator_list
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and scope.get(node.func.id) is operator
    ]
    kept.decorator_list = [node for node in statement.decorator_list if node not in declarations]
    cuts: list[Edit] = [(node.lineno, 0, (node.end_lineno or 0) + 1, 0, "") for node in declarations]
    kept.body = statement.body[:1]
    for before, node in zip(statement.body, statement.body[1:]):
        if isinstance(node, ast.FunctionDef) and node.name in _LEFT_OUT:
            start, end = before.end_lineno or 0, node.end_lineno or 0
            cuts.append((start, len(lines[start - 1]), end, len(lines[end - 1]), ""))
        else:
            kept.body.append(node)
    return kept, cuts


def _replacing(node: ast.expr, text: str) -> Edit:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0, text


def _imports_ours(node: ast.AST) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.level > 0 or Imported(node.module or "").is_ours
    return isinstance(node, ast.Import) and any(Imported(alias.name).is_ours for alias in node.names)


def _uncopyable(what: Imported, reason: str) -> HNDLError:
    message = f"{what.module}.{what.name} cannot be exported as source, because it {reason}"
    return HNDLError("E_REGISTRY", message, help="define and import all that an operator uses at the top level")

"""Copy definitions out of their source files, each with the helpers that it reaches and nothing else.

So an operator has one implementation, which the exported file repeats word for word.
"""

from __future__ import annotations

import ast
import builtins
import re
import sys
from typing import Any

from torch import nn

from ..errors import HNDLError
from ..operator.arguments import Arg
from .codegen import Code, Names, after, flat, lines_of, literal
from .source_edits import SourceEdit, edited_text, replacing, trimmed
from .source_index import Imported, Reference, defined_by, read, references
from .support import LeftOut, NetworkError

_PRAGMA = re.compile(r"  # (type: ignore|noqa|fmt: skip).*")
_STAND_INS = {Imported(HNDLError.__module__, "HNDLError"): Imported(NetworkError.__module__, "NetworkError")}


class Bundle:
    """The top level of the exported file, but for the model's class."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.definitions: list[str] = []
        self._users_modules: set[str] = set()
        """The modules outside HNDL whose definitions are copied. Anything from another is imported."""
        self._classes_in_use: set[type] = set()
        self._imports: dict[Imported, str] = {}
        self._copied: dict[Imported, str] = {}
        """The new name of each definition whose copying has started."""
        self._complete: set[Imported] = set()
        self._constants: dict[str, str] = {}
        self.torch = self.imported(Imported("torch"), "torch")
        self.nn = self.imported(Imported("torch", "nn"), "nn")

    def imported(self, what: Imported, wish: str) -> str:
        """Import something in the new file, and give its name there."""
        if what not in self._imports:
            self._imports[what] = self.names.take(wish)
        return self._imports[what]

    def literal(self, value: object) -> Code:
        return literal(value, self.torch)

    def constant(self, wish: str, code: Code) -> str:
        """Give a value a name at the top level, once."""
        text = flat(code)
        if text not in self._constants:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", wish)
            name = self._constants[text] = self.names.take(words.upper())
            self.definitions.append("\n".join(lines_of(after(f"{name} = ", code))))
        return self._constants[text]

    def allow_copying(self, definition: Any) -> None:
        """Let definitions be copied from the file that holds this class or function."""
        what = Imported(definition.__module__, definition.__qualname__)
        try:
            bindings = read(what.module).bindings
        except (OSError, TypeError, ImportError):  # as for a class in a notebook
            raise _uncopyable(what, "is not in a .py file") from None
        if what.name not in bindings:
            raise _uncopyable(what, "is not defined at the top level of its file")
        self._users_modules.add(what.module)

    def expect(self, layer: nn.Module) -> None:
        """Say that a layer's class will be included. The kinds of part that no such layer has are left out."""
        for part in layer.modules():
            for value in (part, *vars(part).values()):
                self._classes_in_use.update(type(value).__mro__)

    def include(self, definition: Any, wish: str = "") -> str:
        """Copy a class or a function, and give its name in the new file."""
        return self._copy(self._origin(Imported(definition.__module__, definition.__name__)), wish)

    def import_lines(self) -> list[str]:
        """The standard library's imports, a blank line, and the others."""
        standard = {what: name for what, name in self._imports.items() if what.package in sys.stdlib_module_names}
        others = {what: name for what, name in self._imports.items() if what not in standard}
        if not standard:
            return _import_statements(others)
        return [*_import_statements(standard), "", *_import_statements(others)]

    def _is_copied(self, what: Imported) -> bool:
        return what.is_ours or what.module in self._users_modules

    def _origin(self, what: Imported) -> Imported:
        """Follow a name through imports, to its definition or to a module that is not copied from."""
        while self._is_copied(what) and what.name:
            what = _STAND_INS.get(what, what)
            binding = read(what.module).bindings.get(what.name)
            if not isinstance(binding, Imported):
                break
            what = binding
        return what

    def _copy(self, what: Imported, wish: str = "") -> str:
        if not self._is_copied(what):
            return self.imported(what, wish or what.name or what.module)
        if what in self._copied:
            return self._copied[what]
        statement = read(what.module).bindings.get(what.name)
        if not isinstance(statement, ast.stmt):
            raise _uncopyable(what, "is not defined at the top level of its file")

        # One statement may define several names, as in `A, B = 1, 2`.
        siblings = [Imported(what.module, name) for name in defined_by(statement)]
        for sibling in siblings:
            self._copied[sibling] = self.names.take(wish if wish and sibling == what else sibling.name)
        if self._is_unused_layer(what):
            self.definitions.append(f"class {self._copied[what]}({self.include(LeftOut)}): ...")
        else:
            self.definitions.append(self._text(what, statement))
        self._complete.update(siblings)
        return self._copied[what]

    def _is_unused_layer(self, what: Imported) -> bool:
        """Whether it is a kind of part of a built-in operator that none of the network's layers has inside it."""
        cls = vars(sys.modules[what.module]).get(what.name)
        is_layer = isinstance(cls, type) and any("__call__" in vars(base) for base in cls.__mro__)
        return is_layer and what.module.startswith("hndl.operators.") and cls not in self._classes_in_use

    def _text(self, what: Imported, statement: ast.stmt) -> str:
        """A definition's source with the names of the new file. What it refers to is copied first."""
        lines = read(what.module).lines
        kept, edits = trimmed(statement, what.module)
        if any(_imports_hndl(node) for node in ast.walk(kept)):
            raise _uncopyable(what, "imports from hndl inside a function")
        # What runs comes first, so that an annotation can name whatever that has brought along.
        for reference in sorted(references(kept), key=lambda reference: reference.in_annotation):
            if edit := self._renaming(what, reference, kept):
                edits.append(edit)
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            line = statement.lineno
            column = lines[line - 1].index(b" ") + 1  # after `def` or `class`
            edits.append(SourceEdit(line, column, line, column + len(what.name.encode()), self._copied[what]))
        return _PRAGMA.sub("", edited_text(lines, statement, edits)).strip()

    def _renaming(self, user: Imported, reference: Reference, statement: ast.stmt) -> SourceEdit | None:
        """Copy or import what `reference`, in the definition of `user`, refers to. Returns the edit that this needs."""
        node, parent, in_annotation = reference
        if isinstance(node.ctx, ast.Store) and isinstance(statement, ast.ClassDef):
            return None  # an attribute of the class
        value = vars(sys.modules[user.module]).get(node.id)
        if isinstance(parent, ast.Attribute) and isinstance(value, Arg):  # as in EPSILON.default
            return replacing(parent, flat(self.literal(getattr(value, parent.attr))))

        place: ast.expr = node
        if node.id in read(user.module).bindings:
            target = self._origin(Imported(user.module, node.id))
            if target.is_ours and not target.name and isinstance(parent, ast.Attribute):  # as in `module.function`
                place = parent
                target = self._origin(Imported(target.module, parent.attr))
            is_copied = self._is_copied(target)
            if not in_annotation or not is_copied or target in self._complete:
                name = self._copy(target, "" if is_copied else node.id)
                return None if name == ast.unparse(place) else replacing(place, name)
        elif not in_annotation or hasattr(builtins, node.id):
            return None

        # A type that only an annotation names is not worth its own source.
        if isinstance(parent, ast.Subscript) and parent.value is node:
            place = parent
        return replacing(place, self.imported(Imported("typing", "Any"), "Any"))


def _import_statements(imports: dict[Imported, str]) -> list[str]:
    """The statements for these imports, given with their names in the new file. Whole modules come first."""
    modules = []
    members: dict[str, list[str]] = {}
    for (module, name), alias in sorted(imports.items()):
        written = name or module
        if alias != written:
            written += f" as {alias}"
        if name:
            members.setdefault(module, []).append(written)
        else:
            modules.append(f"import {written}")
    return modules + [f"from {module} import {', '.join(names)}" for module, names in members.items()]


def _imports_hndl(node: ast.AST) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.level > 0 or Imported(node.module or "").is_ours
    return isinstance(node, ast.Import) and any(Imported(alias.name).is_ours for alias in node.names)


def _uncopyable(what: Imported, reason: str) -> HNDLError:
    message = f"{what.module}.{what.name} cannot be exported as source, because it {reason}"
    remedy = "define and import all that it uses at the top level of a .py file, or declare it without portable=True"
    return HNDLError("E_REGISTRY", message, help=remedy)

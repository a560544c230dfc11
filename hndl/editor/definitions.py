"""Where a name is defined: in the text, in what that imports, on its line of flags, or in an operator's source."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from ..errors import HNDLError
from ..language.flags import flag_spans
from ..language.imports import Definitions
from ..language.source import Source
from .document import Document
from .names import Binding, Mention, Names
from .replies import Definition, TextRange

_OPERATORS = Path(__file__).parents[1] / "operators"
_CLASS = re.compile(r"^class (\w+)", re.MULTILINE)
_TOP = TextRange(1, 1, 1, 1)


def definition_of(document: Document, before: str) -> Definition | None:
    """For the name that `before` ends in, or next to."""
    with contextlib.suppress(HNDLError):  # the text or an import is wrong, which a diagnostic says
        source = document.source()
        line = before.count("\n") + 1
        column = len(before.rpartition("\n")[2]) + 1
        if column <= len(source.lines[line - 1]) + 1:  # the magic's line is empty in the source
            return _Search(document, source).at(source.offset(line, column))
    return None


class _Search:
    def __init__(self, document: Document, main: Source) -> None:
        self._document = document
        self._main = main
        self._library = document.library(main)
        self._names: dict[Source, Names] = {}
        self._followed: set[tuple[Source, str]] = set()

    def _names_in(self, source: Source) -> Names:
        if source not in self._names:
            self._names[source] = Names(source)
        return self._names[source]

    def at(self, offset: int) -> Definition | None:
        names = self._names_in(self._main)
        mention = names.mention_at(offset)
        if mention is None:
            return None
        if mention.role == "module":
            return self._placed(self._library.find(mention.name, self._main), _TOP)
        if mention.role == "node":
            named = names.node_named(mention)
            return self._definition(self._main, named) if named else None
        if mention.role == "keyword":
            return self._parameter(mention)
        if found := self._origin(self._main, mention):
            return self._definition(*found)
        return self._among_flags(mention.name) or self._operator(mention.name)

    def _origin(self, source: Source, mention: Mention) -> tuple[Source, Binding] | None:
        """The binding that a name means, followed through imports."""
        for binding in self._names_in(source).bindings_of(mention):
            if binding.module is None:
                return source, binding
            is_star = binding.name == "*"
            if found := self._imported(source, binding.module, mention.name if is_star else binding.name_there):
                return found
            if not is_star:
                return source, binding  # the import is wrong, so it is the best place to go
        return None

    def _imported(self, importer: Source, module: str, name: str) -> tuple[Source, Binding] | None:
        try:
            source = self._library.find(module, importer)
        except HNDLError:
            return None
        if (source, name) in self._followed:  # the imports form a cycle
            return None
        self._followed.add((source, name))
        end = len(source.text)
        return self._origin(source, Mention(name, end, end, self._names_in(source).top))

    def _parameter(self, keyword: Mention) -> Definition | None:
        found = self._origin(self._main, replace(keyword, name=keyword.callee))
        if found is None:
            return self._operator(keyword.callee, keyword.name)
        source, block = found
        parameter = next((item for item in block.parameters if item.name == keyword.name), None)
        return self._definition(source, parameter) if parameter else None

    def _definition(self, source: Source, binding: Binding | Mention) -> Definition:
        return self._placed(source, TextRange.of(source.span(binding.start, binding.end)))

    def _placed(self, source: Source, place: TextRange) -> Definition:
        if source is self._main:
            return Definition(place)
        for name, cell in self._document.namespace.items():
            if isinstance(cell, Definitions) and not source.path and cell.text == source.text:
                return Definition(place, cell=name)
        return Definition(place, source.path)

    def _among_flags(self, name: str) -> Definition | None:
        """An input, or a variable that is passed in."""
        patterns = {"--use": rf"[\s,=]({re.escape(name)})(?!\w)", "--input": rf"[\s=]({re.escape(name)})\s*="}
        for flags in (self._document.flags, self._document.header):
            for flag, pattern in patterns.items():
                for span in flag_spans(flags, flag):
                    start = span.column - 1
                    end = span.end_column - 1
                    found = re.compile(pattern).search(span.text, start, end)
                    if not found and flag == "--input" and name == "x":
                        found = re.compile(r"\s*(-(?:i|-input)[\s=]*[^=]+)").fullmatch(span.text, start, end)
                    if found:
                        return Definition(TextRange(span.line, found.start(1) + 1, span.line, found.end(1) + 1))
        return None

    def _operator(self, alias: str, argument: str = "") -> Definition | None:
        """A built-in's class, or an argument in its declaration. Its file is read as text, which needs no PyTorch."""
        if alias not in self._document.registry or self._document.registry.is_custom(alias):
            return None
        file = _OPERATORS / f"{alias}.py"
        text = file.read_text(encoding="utf-8")
        declaration = text.find("\n@operator(")
        entry = re.compile(rf'"({re.escape(argument)})":').search(text, declaration)
        found = entry or _CLASS.search(text, declaration)  # an argument may be declared in shared code
        if found is None:
            return Definition(_TOP, file)
        line = text.count("\n", 0, found.start(1)) + 1
        column = found.start(1) - text.rfind("\n", 0, found.start(1))
        return Definition(TextRange(line, column, line, column + len(found[1])), file)

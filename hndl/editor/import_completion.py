"""What can be typed in a `from ... import` line."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import HNDLError
from ..language import syntax_tree as s
from ..language.imports import GALLERY, Definitions
from ..language.parsing import parse
from ..limits import Limits
from ..working_folder import working_folder
from .document import Document
from .replies import Item

IMPORT = re.compile(r"\s*from\s+(?P<module>[\w.]*)(?P<gap>\s+(?P<names>import\b[\w\s,(]*)?)?")
"""A line up to the word that is being typed."""


def import_items(document: Document, line: re.Match[str]) -> Iterator[Item]:
    module = line["module"]
    if line["names"]:
        yield from _definitions(document, module)
    elif line["gap"]:
        yield Item("import", "keyword")
    elif module == "gallery.":
        yield from _files_in(GALLERY)
    elif module:
        if ".." not in module:
            yield from _files_in(working_folder().joinpath(*module.split(".")))
    else:
        for name, value in list(document.namespace.items()):
            if isinstance(value, Definitions):
                yield Item(name, "constant", ", ".join(value.names))
        yield from _files_in(working_folder())
        yield Item("gallery", "constant", "Well-known architectures.")


def _files_in(folder: Path) -> Iterator[Item]:
    for file in sorted(folder.glob("*.hndl")):
        if file.stem.isidentifier():
            yield Item(file.stem, "constant", file.name)


def _definitions(document: Document, module: str) -> Iterator[Item]:
    limits = Limits()
    with contextlib.suppress(HNDLError):  # the line itself says what is wrong
        importer = document.source()
        source = document.library(importer).find(module, importer)
        for statement in parse(source, limits)[0]:
            if isinstance(node := statement.node, s.Def):
                header = source.text[statement.base + node.name.end : statement.base + node.end]
                yield Item(node.name.name, "constant", header)  # a block's item would bring brackets

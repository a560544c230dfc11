"""The files and notebooks that the editor has open, and the request that each makes of `editor/`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lsprotocol import types as lsp
from pygls.uris import to_fs_path

from ..caching import cached_property
from ..editor.cells import DefiningCell, defining_cell
from ..editor.document import Project, magic_line
from ..editor.requests import EditorRequest
from .text import Text


@dataclass(frozen=True, eq=False)
class OpenText:
    """One version of a file or a cell."""

    uri: str
    version: int
    text: Text
    is_file: bool
    """Whether it is all config. A cell is one only while it starts with `%%hndl`."""
    path: Path | None
    """Its file, or its notebook's."""
    notebook: str = ""

    @cached_property
    def is_config(self) -> bool:
        return self.is_file or magic_line(self.text.plain.split("\n")) is not None

    @cached_property
    def defines(self) -> DefiningCell | None:
        return defining_cell(self.text.plain) if self.is_config and not self.is_file else None

    @cached_property
    def may_import(self) -> bool:
        return self.is_config and "from" in self.text.raw


def path_of(uri: str) -> Path | None:
    path = to_fs_path(uri)
    return Path(path) if path else None


class Documents:
    """All that is open, by URI.

    Attributes:
        encoding: How the client counts columns.
        root: The workspace's folder.
    """

    def __init__(self, root: Path) -> None:
        self.encoding = "utf-16"
        self.root = root
        self._open: dict[str, OpenText] = {}
        self._cells: dict[str, list[str]] = {}
        """The cells of each notebook, in order."""

    def __iter__(self) -> Iterator[OpenText]:
        return iter(list(self._open.values()))

    def config(self, uri: str) -> OpenText | None:
        found = self._open.get(uri)
        return found if found and found.is_config else None

    def open(self, item: lsp.TextDocumentItem, notebook: str = "") -> None:
        # Some clients send a cell as a Python document of its own.
        is_cell = bool(notebook) or (item.language_id == "python" and not item.uri.lower().endswith(".hndl"))
        text = Text(item.text, self.encoding)
        path = path_of(notebook or item.uri)
        self._open[item.uri] = OpenText(item.uri, item.version, text, not is_cell, path, notebook)

    def change(
        self, target: lsp.VersionedTextDocumentIdentifier, changes: Iterable[lsp.TextDocumentContentChangeEvent]
    ) -> None:
        if (current := self._open.get(target.uri)) is None:
            return
        text = current.text
        for change in changes:
            text = text.edited(change)
        self._open[target.uri] = replace(current, version=target.version, text=text)

    def close(self, uri: str) -> None:
        self._open.pop(uri, None)

    def replace_cells(self, notebook: str, start: int, count: int, cells: Iterable[lsp.NotebookCell]) -> None:
        self._cells.setdefault(notebook, [])[start : start + count] = [cell.document for cell in cells]

    def close_notebook(self, notebook: str) -> None:
        self._cells.pop(notebook, None)

    def request(self, document: OpenText, position: lsp.Position | None = None) -> EditorRequest:
        """It holds copies, so another thread may work on it."""
        before, after = document.text.split_at(position) if position else (document.text.plain, "")
        folders = (document.path.parent, self.root) if document.path else (self.root,)
        project = Project(folders, document.path if document.is_file else None)
        namespace = {}
        if document.may_import:
            unsaved = {path: other.text.plain for path, other in self._files().items()}
            project = replace(project, unsaved=unsaved)
            cells = self.defining_cells(document).values()
            namespace = dict(cell.defines for cell in cells if cell.defines)
        return EditorRequest(before, after, namespace, document.is_file, project=project)

    def defining_cells(self, importer: OpenText) -> dict[str, OpenText]:
        """By name. Of namesakes, the last above the importer wins, as after Run All; failing that, the first below."""
        order = self._cells.get(importer.notebook, [])
        position = order.index(importer.uri) if importer.uri in order else len(order)
        above = order[:position]
        below = order[position + 1 :]
        cells = map(self._open.get, [*reversed(below), *above])
        return {cell.defines.name: cell for cell in cells if cell and cell.defines}

    def file_at(self, path: Path) -> OpenText | None:
        return self._files().get(Path(os.path.realpath(path)))

    def _files(self) -> dict[Path, OpenText]:
        return {Path(os.path.realpath(other.path)): other for other in self if other.is_file and other.path}

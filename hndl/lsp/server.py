"""The server: what it knows, and what it tells the editor unasked. `syncing` and `features` have its handlers."""

from __future__ import annotations

from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer

from .._version import __version__
from ..editor.replies import Annotations
from ..text import shorten
from .abilities import Abilities
from .annotations import diagnostic
from .annotator import Annotator
from .background import Background
from .documents import Documents, OpenText

_CELLS = [lsp.NotebookCellLanguage("python"), lsp.NotebookCellLanguage("hndl")]
_NOTEBOOKS = lsp.NotebookDocumentSyncOptions([lsp.NotebookDocumentFilterWithCells(_CELLS, notebook="*")], save=True)


class Server(LanguageServer):
    def __init__(self, started_in: Path) -> None:
        super().__init__("hndl", __version__, lsp.TextDocumentSyncKind.Incremental, _NOTEBOOKS)
        self.abilities = Abilities()
        self.documents = Documents(started_in)
        self.background = Background()
        self.annotator = Annotator(self.documents, self.background, self)
        self._faults: set[str] = set()

    def show_problems(self, uri: str, document: OpenText | None, annotations: Annotations) -> None:
        diagnostics = [diagnostic(document.text, problem) for problem in annotations.problems] if document else []
        version = document.version if document else None
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, diagnostics, version))

    def refresh_hints(self) -> None:
        if self.abilities.refreshes_hints:
            self.workspace_inlay_hint_refresh(None)

    def show_fault(self, error: Exception) -> None:
        """Each fault is shown once, although it may recur at each key."""
        fault = f"{type(error).__name__}: {shorten(str(error), 200)}"
        if fault not in self._faults:
            self._faults.add(fault)
            message = f"HNDL could not analyse this ({fault}). Run hndl doctor, and see the server's log."
            self.window_show_message(lsp.ShowMessageParams(lsp.MessageType.Error, message))

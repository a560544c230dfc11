"""Handle the messages that say what the editor has open."""

from __future__ import annotations

from collections.abc import Callable

from lsprotocol import types as lsp

from .abilities import Abilities
from .documents import path_of
from .server import Server


def follow_documents(server: Server) -> None:
    for method, handler in _HANDLERS.items():
        if method not in (lsp.INITIALIZE, lsp.INITIALIZED):
            server.protocol.fm.builtin_features.pop(method, None)  # or pygls would keep a second copy of each text
        server.feature(method)(handler)


def _initialize(server: Server, params: lsp.InitializeParams) -> None:
    server.abilities = Abilities.of(params)
    server.documents.encoding = lsp.PositionEncodingKind(server.workspace.position_encoding).value
    roots = [folder.uri for folder in params.workspace_folders or ()] or [params.root_uri or ""]
    server.documents.root = path_of(roots[0]) or server.documents.root


def _initialized(server: Server, params: lsp.InitializedParams) -> None:
    """An imported file may change while it is closed, as when a branch is checked out."""
    if server.abilities.watches_files:
        options = lsp.DidChangeWatchedFilesRegistrationOptions([lsp.FileSystemWatcher("**/*.hndl")])
        watching = lsp.Registration("imports", lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(lsp.RegistrationParams([watching]))


def _files_changed(server: Server, params: lsp.DidChangeWatchedFilesParams) -> None:
    server.annotator.imports_changed()


def _open(server: Server, params: lsp.DidOpenTextDocumentParams) -> None:
    server.documents.open(params.text_document)
    server.annotator.changed(params.text_document.uri)


def _change(server: Server, params: lsp.DidChangeTextDocumentParams) -> None:
    server.documents.change(params.text_document, params.content_changes)
    server.annotator.changed(params.text_document.uri)


def _save(server: Server, params: lsp.DidSaveTextDocumentParams) -> None:
    server.annotator.saved(params.text_document.uri)


def _close(server: Server, params: lsp.DidCloseTextDocumentParams) -> None:
    server.documents.close(params.text_document.uri)
    server.annotator.changed(params.text_document.uri)


def _open_notebook(server: Server, params: lsp.DidOpenNotebookDocumentParams) -> None:
    notebook = params.notebook_document
    server.documents.close_notebook(notebook.uri)
    server.documents.replace_cells(notebook.uri, 0, 0, notebook.cells)
    for cell in params.cell_text_documents:
        server.documents.open(cell, notebook.uri)
        server.annotator.changed(cell.uri)


def _change_notebook(server: Server, params: lsp.DidChangeNotebookDocumentParams) -> None:
    if (cells := params.change.cells) is None:
        return
    notebook = params.notebook_document.uri
    if structure := cells.structure:
        array = structure.array
        server.documents.replace_cells(notebook, array.start, array.delete_count, array.cells or ())
        # A cell whose language changes is closed and opened in one message.
        for closed in structure.did_close or ():
            server.documents.close(closed.uri)
            server.annotator.changed(closed.uri)
        for opened in structure.did_open or ():
            server.documents.open(opened, notebook)
            server.annotator.changed(opened.uri)
        server.annotator.imports_changed()  # the order decides between cells of one name
    for content in cells.text_content or ():
        server.documents.change(content.document, content.changes)
        server.annotator.changed(content.document.uri)


def _save_notebook(server: Server, params: lsp.DidSaveNotebookDocumentParams) -> None:
    for cell in server.documents:
        if cell.notebook == params.notebook_document.uri:
            server.annotator.saved(cell.uri)


def _close_notebook(server: Server, params: lsp.DidCloseNotebookDocumentParams) -> None:
    server.documents.close_notebook(params.notebook_document.uri)
    for cell in server.documents:
        if cell.notebook == params.notebook_document.uri:
            server.documents.close(cell.uri)
            server.annotator.changed(cell.uri)


_HANDLERS: dict[str, Callable[..., None]] = {
    lsp.INITIALIZE: _initialize,
    lsp.INITIALIZED: _initialized,
    lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES: _files_changed,
    lsp.TEXT_DOCUMENT_DID_OPEN: _open,
    lsp.TEXT_DOCUMENT_DID_CHANGE: _change,
    lsp.TEXT_DOCUMENT_DID_SAVE: _save,
    lsp.TEXT_DOCUMENT_DID_CLOSE: _close,
    lsp.NOTEBOOK_DOCUMENT_DID_OPEN: _open_notebook,
    lsp.NOTEBOOK_DOCUMENT_DID_CHANGE: _change_notebook,
    lsp.NOTEBOOK_DOCUMENT_DID_SAVE: _save_notebook,
    lsp.NOTEBOOK_DOCUMENT_DID_CLOSE: _close_notebook,
}

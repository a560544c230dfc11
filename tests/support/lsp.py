"""Drive `hndl lsp` through pytest-lsp's client, as an editor would."""

import asyncio
import re
import sys
import threading
import time

import pytest_lsp
from lsprotocol import types as lsp

PATIENCE = 120
EVERYTHING = lsp.Range(lsp.Position(0, 0), lsp.Position(1_000_000, 0))
_LINE_END = re.compile(r"\r\n|\r|\n")


def units(text, encoding):
    """The length of a text as a client counts it."""
    widths = {"utf-8": lambda c: len(c.encode()), "utf-16": lambda c: 1 + (ord(c) > 0xFFFF), "utf-32": lambda c: 1}
    return sum(map(widths[encoding], text))


class Editor:
    """The client has a thread of its own, since Playwright may be running a loop on the tests' thread."""

    def __init__(self, folder, client="neovim@v0.11.0", encoding="utf-16", command=None, env=None):
        self.folder = folder
        self.encoding = encoding
        self.texts = {}
        self.versions = {}
        self.published = {}
        self.hint_refreshes = 0
        self.registrations = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.client = pytest_lsp.LanguageClient()
        self._listen()
        command = command or [sys.executable, "-m", "hndl", "lsp"]
        self.wait(self.client.start_io(*command, cwd=folder, env=env))

        abilities = pytest_lsp.client_capabilities(client) if client else lsp.ClientCapabilities()
        abilities.general = lsp.GeneralClientCapabilities(position_encodings=[encoding])
        abilities.notebook_document = lsp.NotebookDocumentClientCapabilities(
            lsp.NotebookDocumentSyncClientCapabilities()
        )
        opening = lsp.InitializeParams(abilities, root_uri=folder.as_uri())
        self.server = self.wait(self.client.initialize_session(opening)).capabilities

    def _listen(self):
        @self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri] = params

        @self.client.feature(lsp.WORKSPACE_INLAY_HINT_REFRESH)
        def refresh(*params):
            self.hint_refreshes += 1

        @self.client.feature(lsp.CLIENT_REGISTER_CAPABILITY)
        def register(params):
            self.registrations += params.registrations

        @self.client.feature(lsp.WINDOW_SHOW_MESSAGE)
        def show(params):
            self.client.messages.append(params)

    def start(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, work):
        return self.start(work).result(PATIENCE)

    def begin(self, method, params):
        async def request():
            return await self.client.protocol.send_request_async(method, params)

        return self.start(request())

    def ask(self, method, params):
        return self.begin(method, params).result(PATIENCE)

    def tell(self, method, params):
        async def notify():
            self.client.protocol.notify(method, params)

        self.wait(notify())

    def quit(self):
        try:
            self.wait(self.client.shutdown_session())
            self.wait(self.client.stop())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def uri(self, name):
        return name if ":" in str(name) else (self.folder / name).as_uri()

    def open(self, text, name="net.hndl", language="hndl"):
        uri = self.uri(name)
        self.tell(lsp.TEXT_DOCUMENT_DID_OPEN, lsp.DidOpenTextDocumentParams(self._item(uri, text, language)))
        return uri

    def _item(self, uri, text, language):
        self.texts[uri] = text
        self.versions[uri] = self.versions.get(uri, 0) + 1
        return lsp.TextDocumentItem(uri, language, self.versions[uri], text)

    def close(self, uri):
        self.tell(lsp.TEXT_DOCUMENT_DID_CLOSE, lsp.DidCloseTextDocumentParams(lsp.TextDocumentIdentifier(uri)))
        del self.texts[uri]

    def open_notebook(self, *cells, name="book.ipynb"):
        """Returns the cells' URIs, which are made as VS Code makes them."""
        self.notebook = self.uri(name)
        uris = [self.cell_uri(number) for number in range(len(cells))]
        listed = [lsp.NotebookCell(lsp.NotebookCellKind.Code, uri) for uri in uris]
        notebook = lsp.NotebookDocument(self.notebook, "jupyter-notebook", 1, listed)
        items = [self._item(uri, text, "python") for uri, text in zip(uris, cells)]
        self.tell(lsp.NOTEBOOK_DOCUMENT_DID_OPEN, lsp.DidOpenNotebookDocumentParams(notebook, items))
        return uris

    def cell_uri(self, number):
        return f"{self.notebook.replace('file://', 'vscode-notebook-cell:')}#W{number}sZmlsZQ%3D%3D"

    def splice_cells(self, start, removed=(), added=()):
        """`removed` are URIs, and `added` pairs of a URI and a text."""
        listed = [lsp.NotebookCell(lsp.NotebookCellKind.Code, uri) for uri, _ in added]
        structure = lsp.NotebookDocumentCellChangeStructure(
            lsp.NotebookCellArrayChange(start, len(removed), listed),
            did_open=[self._item(uri, text, "python") for uri, text in added],
            did_close=[lsp.TextDocumentIdentifier(uri) for uri in removed],
        )
        self._change_notebook(lsp.NotebookDocumentCellChanges(structure=structure))

    def _change_notebook(self, cells):
        notebook = lsp.VersionedNotebookDocumentIdentifier(version=2, uri=self.notebook)
        change = lsp.NotebookDocumentChangeEvent(cells=cells)
        self.tell(lsp.NOTEBOOK_DOCUMENT_DID_CHANGE, lsp.DidChangeNotebookDocumentParams(notebook, change))

    def position(self, uri, offset):
        lines = _LINE_END.split(self.texts[uri][:offset])
        return lsp.Position(len(lines) - 1, units(lines[-1], self.encoding))

    def offset(self, text, position):
        offset = [0, *(end.end() for end in _LINE_END.finditer(text))][position.line]
        left = position.character
        while left > 0:
            assert text[offset] not in "\r\n", "the position is beyond its line"
            left -= units(text[offset], self.encoding)
            offset += 1
        assert left == 0, "the position is inside a character"
        return offset

    def covered(self, uri, place, text=None):
        text = self.texts[uri] if text is None else text
        return text[self.offset(text, place.start) : self.offset(text, place.end)]

    def splice(self, uri, start, end, text):
        place = lsp.Range(self.position(uri, start), self.position(uri, end))
        changes = [lsp.TextDocumentContentChangePartial(range=place, text=text)]
        self.texts[uri] = self.texts[uri][:start] + text + self.texts[uri][end:]
        self.versions[uri] += 1
        target = lsp.VersionedTextDocumentIdentifier(version=self.versions[uri], uri=uri)
        if uri.startswith("vscode-notebook-cell:"):
            content = lsp.NotebookDocumentCellContentChanges(target, changes)
            self._change_notebook(lsp.NotebookDocumentCellChanges(text_content=[content]))
        else:
            self.tell(lsp.TEXT_DOCUMENT_DID_CHANGE, lsp.DidChangeTextDocumentParams(target, changes))

    def replace(self, uri, old, new):
        start = self.texts[uri].index(old)
        self.splice(uri, start, start + len(old), new)

    def apply(self, uri, edits):
        text = self.texts[uri]
        places = [(self.offset(text, e.range.start), self.offset(text, e.range.end), e.new_text) for e in edits]
        for place in sorted(places, reverse=True):
            self.splice(uri, *place)

    def at(self, uri, marked):
        """The parameters for the place of `|` in `marked`, which is a part of the text."""
        before, _, after = marked.partition("|")
        offset = self.texts[uri].index(before + after) + len(before)
        return {"text_document": lsp.TextDocumentIdentifier(uri), "position": self.position(uri, offset)}

    def inlay_hints(self, uri, place=EVERYTHING):
        return self.ask(lsp.TEXT_DOCUMENT_INLAY_HINT, lsp.InlayHintParams(lsp.TextDocumentIdentifier(uri), place))

    def hints(self, uri):
        """By line, counted from 1."""
        found = {}
        for hint in self.inlay_hints(uri) or ():
            found.setdefault(hint.position.line + 1, []).append(hint.label)
        return {line: " ".join(labels) for line, labels in found.items()}

    def problems(self, uri):
        self.inlay_hints(uri)  # which is answered after the diagnostics are published
        assert self.published[uri].version == self.versions[uri]
        return list(self.published[uri].diagnostics)

    def codes(self, uri):
        return [problem.code for problem in self.problems(uri)]

    def fixes(self, uri, place=EVERYTHING, only=None):
        context = lsp.CodeActionContext([], only=only)
        params = lsp.CodeActionParams(lsp.TextDocumentIdentifier(uri), place, context)
        return self.ask(lsp.TEXT_DOCUMENT_CODE_ACTION, params) or []

    def fix(self, uri):
        edit = self.fixes(uri)[0].edit
        self.apply(uri, edit.changes[uri] if edit.changes else edit.document_changes[0].edits)

    def hover(self, uri, marked):
        return self.ask(lsp.TEXT_DOCUMENT_HOVER, lsp.HoverParams(**self.at(uri, marked)))

    def complete(self, uri, marked, trigger=None):
        context = trigger and lsp.CompletionContext(lsp.CompletionTriggerKind.TriggerCharacter, trigger)
        found = self.ask(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionParams(**self.at(uri, marked), context=context))
        return found and {item.label: item for item in found.items}

    def signature(self, uri, marked):
        return self.ask(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpParams(**self.at(uri, marked)))

    def definition(self, uri, marked):
        return self.ask(lsp.TEXT_DOCUMENT_DEFINITION, lsp.DefinitionParams(**self.at(uri, marked)))

    def preview(self, uri):
        return self.ask("hndl/preview", {"textDocument": {"uri": uri}})


def eventually(read, wanted):
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == wanted

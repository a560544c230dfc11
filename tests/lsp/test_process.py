"""The server as a process: what it loads, what it survives, and what it waits for."""

import http.server
import json
import os
import subprocess
import sys
import threading

import pytest
from lsprotocol import types as lsp
from support.lsp import PATIENCE, Editor, eventually

SMALL = "# hndl: -i B,4\nlinear(8)"


def frame(body):
    body = body if isinstance(body, bytes) else json.dumps({"jsonrpc": "2.0", **body}).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class RawClient:
    """For messages that no real client would send."""

    def __init__(self, folder, *python_flags):
        self.log = folder / "log.txt"
        with self.log.open("wb") as log:
            command = [sys.executable, *python_flags, "-m", "hndl", "lsp", "--stdio"]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.ask("initialize", {"capabilities": {}})

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def read(self):
        length = int(self.process.stdout.readline().removeprefix(b"Content-Length:"))
        return json.loads(self.process.stdout.read(length + 2))

    def ask(self, method, params):
        self.send(frame({"id": "question", "method": method, "params": params}))
        while (message := self.read()).get("id") != "question":
            pass
        return message

    def open(self, text, uri="untitled:a", language="hndl"):
        item = {"uri": uri, "languageId": language, "version": 1, "text": text}
        self.send(frame({"method": "textDocument/didOpen", "params": {"textDocument": item}}))

    def hints(self, uri="untitled:a"):
        whole = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}}
        found = self.ask("textDocument/inlayHint", {"textDocument": {"uri": uri}, "range": whole})["result"]
        return found and [hint["label"] for hint in found]

    def end(self):
        self.process.communicate(timeout=PATIENCE)
        return self.process.returncode


_FAR = {"line": 500, "character": 9000}
_UNOPENED = {"uri": "untitled:b", "version": 2}
MALFORMED = [
    frame(b"{not json"),
    frame(b"\xff\xfe\x00"),
    frame(b"[]"),
    frame(b"null"),
    frame(b"[" * 100_000),
    frame(b'{"id": 1, "method": "shutdown"}'),
    frame(b""),
    frame({}),
    frame({"id": 7}),
    frame({"id": [], "method": 5}),
    frame({"id": {}, "result": 5}),
    frame({"id": 8, "error": None}),
    frame({"method": "$/cancelRequest", "params": None}),
    frame({"method": "$/cancelRequest", "params": {"id": 99}}),
    frame({"method": "no/such", "params": {"a b": [1]}}),
    frame({"method": "textDocument/didOpen", "params": {"textDocument": None}}),
    frame(
        {"method": "textDocument/didChange", "params": {"textDocument": _UNOPENED, "contentChanges": [{"text": ""}]}}
    ),
    frame({"method": "notebookDocument/didChange", "params": {"notebookDocument": _UNOPENED, "change": {"cells": {}}}}),
    b"a line of noise\r\n\r\n",
    b"noise with no end",
    b"Content-Length: many\r\n\r\n{}",
    b"Content-Length: -5\r\n\r\n{}",
    b"Content-Length: 99999999999999999999\r\n\r\n{}",
    b'Content-Length: 3\r\n\r\n{"jsonrpc": "2.0", "method": "exit"}',
    b"Content-Type: text/plain\r\n\r\n{}",
]


def test_it_answers_after_any_malformed_message(tmp_path):
    client = RawClient(tmp_path)
    client.open("width = 4 * 8")
    for data in MALFORMED:
        client.send(data)
        assert client.hints() == ["32"], data[:80]

    assert client.ask("textDocument/hover", {"position": "here"})["error"]["code"] == -32602
    assert client.ask("hndl/preview", {"textDocument": 5})["error"]["code"] == -32602
    assert client.ask("no/such", {})["error"]["code"] == -32601
    for method in ("hover", "definition", "signatureHelp"):
        answer = client.ask(f"textDocument/{method}", {"textDocument": {"uri": "untitled:a"}, "position": _FAR})
        assert answer["result"] is None
    client.open("n = 2 * 3  # \ud83d")  # half of an emoji
    assert client.hints() == ["6"]
    assert client.end() == 0


def test_pytorch_is_loaded_only_for_a_layer(tmp_path):
    client = RawClient(tmp_path, "-X", "importtime")

    def has_loaded(name):
        return any(line.split("|")[-1].strip() == name for line in client.log.read_text("utf-8").splitlines())

    client.open("import torch", "untitled:python", "python")
    client.open("width = 4 * 8\ndef head():\n    linear(width)\n")
    assert client.hints() == ["32"]
    assert has_loaded("pygls") and not has_loaded("torch._C")
    client.open(SMALL)
    assert client.hints() == ["[B, 8] in_features=4"]
    assert has_loaded("torch._C") and not has_loaded("transformers")
    assert client.end() == 0


def test_old_problems_do_not_stay_while_pytorch_loads(tmp_path):
    client = RawClient(tmp_path)
    published = []
    for text, messages in (("# hndl: -i B,4\nn = m", 1), (f"{SMALL}\nrleu()", 2)):
        client.open(text)
        published += [len(client.read()["params"]["diagnostics"]) for _ in range(messages)]
    assert published == [1, 0, 1]
    client.end()


@pytest.mark.parametrize(("methods", "status"), [(["shutdown"], 0), ([], 1)])
def test_it_exits_when_told_even_while_pytorch_loads(tmp_path, methods, status):
    client = RawClient(tmp_path)
    client.open(SMALL)
    for method in methods:
        client.ask(method, None)
    client.send(frame({"method": "exit"}))
    assert client.process.wait(PATIENCE) == status
    client.end()


def test_a_client_that_can_do_nothing_optional_gets_plain_answers(tmp_path):
    editor = Editor(tmp_path, client=None)
    uri = editor.open(SMALL + "\nmax_p")
    assert editor.hover(uri, "lin|ear").contents.kind == lsp.MarkupKind.PlainText
    assert editor.complete(uri, "max_p|")["max_pool"].text_edit.new_text == "max_pool"
    assert editor.signature(uri, "linear(|").signatures[0].parameters[0].label == "out_features=?"
    editor.replace(uri, "max_p", "rleu()")
    assert list(editor.fixes(uri)[0].edit.changes) == [uri]
    assert (editor.hint_refreshes, editor.registrations) == (0, [])
    editor.quit()


@pytest.fixture
def silent_hub():
    """It keeps each request waiting until it is released, and then says that it is unavailable."""
    asked = threading.Event()
    released = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            released.wait(PATIENCE)
            self.send_response(503)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{hub.server_port}", asked, released
        released.set()
        hub.shutdown()


def test_a_checkpoint_holds_up_nothing_and_no_code_of_the_workspace_runs(tmp_path, silent_hub):
    """One test, since each server that reads a checkpoint takes seconds to import transformers."""
    transformers = pytest.importorskip("transformers")
    address, asked, released = silent_hub
    workspace = tmp_path / "workspace"
    folder = workspace / "nets"
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=12, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    config.auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    for place in (folder / "beside", workspace / "at_the_root"):
        transformers.BertModel(config).save_pretrained(place)
    trap = f"open({str(tmp_path / 'ran')!r}, 'a').write(__file__)"
    for name in ("torch", "pygls", "lsprotocol", "numpy", "transformers", "pygraphviz", "layers", "custom"):
        for place in (workspace, folder, folder / "beside"):
            (place / f"{name}.py").write_text(trap, "utf-8")
    settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    timeouts = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), str(PATIENCE))
    editor = Editor(workspace, env={**os.environ, **settings, **timeouts, "HF_HUB_OFFLINE": "0"})

    slow = editor.open(
        '# hndl: -i ids=B,6:int64 -i x=B,4 -o a -o b\na = pretrained(ids, "hf://slow/model")\nb = linear(x, 8)',
        "nets/slow.hndl",
    )
    assert editor.hints(slow) == {2: "reading hf://slow/model…", 3: "[B, 8] in_features=4"}
    assert asked.wait(PATIENCE)
    waiting = editor.begin("hndl/preview", {"textDocument": {"uri": slow}})
    editor.replace(slow, "x, 8", "x, 9")
    assert editor.hints(slow)[3] == "[B, 9] in_features=4"
    assert "affine" in editor.hover(slow, "lin|ear").contents.value

    for source in ("beside", "at_the_root"):
        text = f'# hndl: -i B,6:int64 --registry layers\npretrained("{source}", layer="embeddings")'
        local = editor.open(text, f"nets/{source}.hndl")
        eventually(lambda uri=local: editor.hints(uri).get(2, "")[:10], "[B, 6, 12]")
    assert "encoder.layer.0" in editor.complete(local, 'layer="|')
    assert "<svg" in editor.preview(local).bundle[1]
    assert not waiting.done() and editor.problems(slow) == []

    released.set()
    eventually(lambda: editor.codes(slow), ["E_PRETRAINED"])
    asked.clear()
    editor.tell(lsp.TEXT_DOCUMENT_DID_SAVE, lsp.DidSaveTextDocumentParams(lsp.TextDocumentIdentifier(slow)))
    assert asked.wait(PATIENCE)
    assert editor.client.messages == []
    editor.quit()
    assert not (tmp_path / "ran").exists()

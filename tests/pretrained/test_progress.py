"""The progress bar shows while work is slow, and leaves no text."""

import io
import sys

import nbclient
import nbformat
import pytest

from hndl.pretrained import progress

CELL = """
import time
from hndl.pretrained import progress
progress.DELAY = {delay}
with progress.bar_class("Loading <b>")(total=3000) as bar:
    for _ in range(3):
        time.sleep(0.15)
        bar.update(1000)
"""


@pytest.mark.parametrize("terminal", [True, False])
def test_in_a_terminal_and_in_a_log(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", progress.DELAY)
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS", raising=False)
    exec(CELL.format(delay=0.01))
    text = stream.getvalue()
    assert ("Loading <b>: 100%" in text) == terminal
    assert "\n" not in text and not text.rstrip("\r").rpartition("\r")[2].strip()


def test_in_a_kernel(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS", raising=False)
    seen = []

    class Watching(nbclient.NotebookClient):
        def process_message(self, message, *rest):
            seen.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *rest)

    cells = [nbformat.v4.new_code_cell(CELL.format(delay=delay)) for delay in (0.01, 600)]
    slow, quick = Watching(nbformat.v4.new_notebook(cells=cells)).execute().cells
    assert any(text.startswith("Loading &lt;b&gt; <progress") and "3.00kB of 3.00kB" in text for text in seen)
    assert [output.data for output in slow.outputs] == [{}] and quick.outputs == []


def test_without_tqdm(monkeypatch, provide):
    from torch import nn

    from hndl.torch import network

    saved = provide(lambda: nn.Linear(4, 2))
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert network(saved.call(), ("B", 4), registry=saved.registry)["n0"].model.weight.equal(saved.model.weight)

"""The language server's start, and its answer to an edit: `python -m benchmarks lsp`.

The client only frames and parses JSON, so that the times are the server's. They are wall-clock times.
"""

from __future__ import annotations

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from hndl import analyze

from .measuring import Pair, Result

_BLOCK = "h = relu()\nconv(16, 3, padding=1)\nbatch_norm()\nadd(h, gelu())\n"
_URI = "untitled:network.hndl"
_WHOLE = {"start": {"line": 0, "character": 0}, "end": {"line": 100, "character": 0}}
_EXTRA_SECONDS = 1


def _file(width: int) -> str:
    """It has 100 lines."""
    return f"# hndl: -i B,3,32,32\nconv(16, 1)\n{_BLOCK * 24}flatten()\nlinear({width})"


class _Client:
    def __init__(self) -> None:
        command = [sys.executable, "-m", "hndl", "lsp"]
        self._server: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers = itertools.count()
        self.ask("initialize", {"capabilities": {}})
        self.tell("initialized", {})

    def tell(self, method: str, params: object, **fields: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
        self._server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self._server.stdin.flush()

    def ask(self, method: str, params: object) -> Any:
        number = next(self._numbers)
        self.tell(method, params, id=number)
        while True:
            length = int(self._server.stdout.readline().partition(b":")[2])
            message = json.loads(self._server.stdout.read(length + 2))
            if message.get("id") == number:
                return message["result"]

    def open(self, text: str) -> None:
        item = {"uri": _URI, "languageId": "hndl", "version": 0, "text": text}
        self.tell("textDocument/didOpen", {"textDocument": item})

    def last_shape(self) -> str:
        """The diagnostics are published before the hints are sent."""
        hints = self.ask("textDocument/inlayHint", {"textDocument": {"uri": _URI}, "range": _WHOLE})
        return hints[-1]["label"]

    def close(self) -> None:
        self._server.communicate()


def _in_turns(pair: Pair, rounds: int, pause: float = 0) -> tuple[float, float]:
    """Each side's median time."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for side, work in enumerate(pair):
            time.sleep(pause)
            start = time.perf_counter()
            work()
            times[side].append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def _editing(client: _Client) -> Callable[[], None]:
    widths = itertools.count(1001)

    def edit() -> None:
        width = next(widths)
        place = {"start": {"line": 99, "character": 7}, "end": {"line": 99, "character": 11}}
        target = {"uri": _URI, "version": width}
        changes = [{"range": place, "text": str(width)}]
        client.tell("textDocument/didChange", {"textDocument": target, "contentChanges": changes})
        if not (shown := client.last_shape()).startswith(f"[B, {width}]"):
            raise AssertionError(f"the hint for linear({width}) is {shown}")

    return edit


def _python(code: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def _first_shape(text: str) -> Callable[[], None]:
    def start() -> None:
        client = _Client()
        client.open(text)
        client.last_shape()
        client.close()

    return start


def lsp(device: torch.device) -> Iterator[Result]:
    client = _Client()
    client.open(_file(1000))
    client.last_shape()
    widths = itertools.count(1001)
    times = _in_turns(Pair(_editing(client), lambda: analyze(_file(next(widths)))), rounds=200, pause=0.02)
    client.close()
    yield Result("An edit to its diagnostics and hints", "analyze, 100 lines", 2, times[0] / times[1], times)

    ours, importing = _in_turns(Pair(_first_shape("width = 4 * 8"), _python("import hndl")), rounds=7)
    allowed = importing + _EXTRA_SECONDS
    yield Result("Start to the first hint, with no layer", "import hndl, and 1 s", 1, ours / allowed, (ours, allowed))

    times = _in_turns(Pair(_first_shape(_file(10)), _python("import torch")), rounds=5)
    yield Result("Start to the first hint, with layers", "import torch", None, times[0] / times[1], times)

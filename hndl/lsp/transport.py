"""Messages over standard input and output.

pygls has a loop for this. But after one wrong `Content-Length` it reads no further message, and it leaves a request
with wrong parameters unanswered.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO

from lsprotocol.types import ErrorCodes
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

_LENGTH = re.compile(rb"content-length:\s*(\d{1,8})\s*$", re.IGNORECASE)
"""It need not start its line: what is left of a message with a wrong length comes before it."""
_QUICK_TURN = 0.0005
"""The seconds for which a thread that reads a checkpoint may hold the GIL while an answer waits."""
_FEW_COLLECTIONS = 50_000
"""With Python's default, importing a library brings on full collections, and each stops every thread."""


def serve(server: LanguageServer) -> int:
    """Answer until the editor says to exit, or goes away. Returns the exit status."""
    incoming, outgoing = _take_standard_streams()
    writer = _Writer(outgoing)
    server.protocol.set_writer(writer, include_headers=False)
    sys.setswitchinterval(_QUICK_TURN)
    gc.set_threshold(_FEW_COLLECTIONS)
    loop = asyncio.new_event_loop()

    def read() -> None:
        try:
            for body in _bodies(incoming):
                loop.call_soon_threadsafe(_handle, server, writer, body)
        finally:
            loop.call_soon_threadsafe(loop.stop)

    threading.Thread(target=read, daemon=True).start()
    try:
        loop.run_forever()
    except SystemExit as request:
        return 1 if request.code else 0
    return 0


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep both streams for the protocol alone.

    What a library prints then goes to standard error. And on Windows, loading a DLL can hang while a thread waits on
    standard input.
    """
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _bodies(stream: BinaryIO) -> Iterator[bytes]:
    length = None
    for line in stream:
        if found := _LENGTH.search(line):
            length = int(found[1])
        elif length is not None and not line.strip():
            yield stream.read(length)
            length = None


class _Writer:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the editor has gone, and the end of the input will stop the server
            self._stream.write(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
            self._stream.flush()

    def close(self) -> None:
        """The stream ends with the process."""

    def refuse(self, request_id: object, code: ErrorCodes, message: str) -> None:
        error = {"code": code.value, "message": message}
        self.write(json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}).encode())


def _handle(server: LanguageServer, writer: _Writer, body: bytes) -> None:
    try:
        data = json.loads(body)
    except (ValueError, RecursionError) as error:
        writer.refuse(None, ErrorCodes.ParseError, f"the message is not JSON: {error}")
        return
    if not isinstance(data, dict) or data.get("jsonrpc") != "2.0":
        request_id = data.get("id") if isinstance(data, dict) else None
        writer.refuse(request_id, ErrorCodes.InvalidRequest, 'a message is an object with "jsonrpc": "2.0"')
        return
    try:
        message = server.protocol.structure_message(data)
    except JsonRpcException:  # pygls has logged what is wrong with it
        if "id" in data and "method" in data:
            writer.refuse(data["id"], ErrorCodes.InvalidParams, f"these are not the parameters of {data['method']}")
        return
    server.protocol.handle_message(message)

"""The editor's requests and replies as JSON. extension/src/editor/protocol.ts is the other half."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from ..editor import requests
from ..editor.replies import Reply
from ..render import to_bundle

TARGET = "hndl.editor"
PROTOCOL = 1
"""The extension is installed with the server and this package with the kernel, so the two can differ in age."""


def answer(message: Mapping[str, Any], namespace: Mapping[str, object]) -> dict[str, Any]:
    """A kind of request that is newer than this package gets an empty reply."""
    request = requests.EditorRequest(
        before=message.get("before", ""),
        after=message.get("after", ""),
        namespace=namespace,
        is_file=bool(message.get("file")),
        patient=bool(message.get("patient")),
    )
    match message["kind"]:
        case "analyze":
            return _spread(requests.annotate(request))
        case "complete":
            return _spread(requests.complete(request))
        case "signature":
            return _as_card(requests.signature(request))
        case "hover":
            return _as_card(requests.hover(request))
        case "preview":
            reply = requests.preview(request)
            drawn = {"bundle": to_bundle(reply.value)} if reply.value else {}
            return {**drawn, "pending": list(reply.pending)}
        case "memory":
            from .header_memory import answer_memory  # loads PyTorch

            return {**answer_memory(message), "pending": []}
    return {"pending": []}


def _spread(reply: Reply[Any]) -> dict[str, Any]:
    fields = _to_json(reply.value) or {}
    return {**fields, "pending": list(reply.pending)}


def _as_card(reply: Reply[Any]) -> dict[str, Any]:
    return {"card": _to_json(reply.value), "pending": list(reply.pending)}


def _to_json(value: object) -> Any:
    """Like `dataclasses.asdict`, which copies every string and takes ten times as long."""
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    if is_dataclass(value):
        return {name: _to_json(field) for name, field in vars(value).items()}
    return value

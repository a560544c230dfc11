"""Answer the editor's requests. A document that is no config gets no answer, so that Python's own server gives one."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcInvalidParams

from ..editor import requests
from ..editor.replies import Definition, Reply
from ..editor.requests import EditorRequest
from ..language.flags import header_start
from ..language.source import decode, read_file
from ..limits import Limits
from .annotations import code_actions, inlay_hints
from .cards import hover_contents, signature_help
from .documents import OpenText
from .server import Server
from .suggestions import TRIGGERS, completion_list, worth_opening_for
from .text import Text

PREVIEW = "hndl/preview"
"""Takes `{textDocument: {uri}}`, and gives `{bundle}`: the data of a notebook's output, by MIME type."""

_WORD = re.compile(r"\w*")
_FLAG = re.compile(r"[\w-]*")


def offer_features(server: Server) -> None:
    server.feature(lsp.TEXT_DOCUMENT_INLAY_HINT)(_hints)
    server.feature(lsp.TEXT_DOCUMENT_CODE_ACTION, lsp.CodeActionOptions([lsp.CodeActionKind.QuickFix]))(_fixes)
    server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=TRIGGERS))(_complete)
    server.feature(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(["(", ","], ["="]))(_signature)
    server.feature(lsp.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(lsp.TEXT_DOCUMENT_DEFINITION)(_definition)
    server.feature(PREVIEW)(_preview)


async def _hints(server: Server, params: lsp.InlayHintParams) -> list[lsp.InlayHint] | None:
    if (latest := await server.annotator.of(params.text_document.uri)) is None:
        return None
    document, annotations = latest
    # A client that cannot be told to ask again would go on showing "reading…".
    return list(inlay_hints(document.text, annotations, params.range, with_waits=server.abilities.refreshes_hints))


async def _fixes(server: Server, params: lsp.CodeActionParams) -> list[lsp.CodeAction] | None:
    kinds = params.context.only
    if kinds and lsp.CodeActionKind.QuickFix not in kinds:
        return None
    if (latest := await server.annotator.of(params.text_document.uri)) is None:
        return None
    document, annotations = latest
    return list(code_actions(document, annotations, params.range, server.abilities.versioned_edits))


async def _complete(server: Server, params: lsp.CompletionParams) -> lsp.CompletionList | None:
    if (document := server.documents.config(params.text_document.uri)) is None:
        return None
    request = server.documents.request(document, params.position)
    reply = await server.background.quickly(requests.complete, request)
    if reply.pending:  # the entries are a checkpoint's names
        reply = await server.background.patiently(requests.complete, request)
    if reply.value is None:
        return None
    items = worth_opening_for(params.context.trigger_character if params.context else None, reply.value.items)
    replaced = document.text.range_before(request.before, len(reply.value.word))
    return completion_list(items, replaced, request.after, server.abilities)


async def _signature(server: Server, params: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
    if (document := server.documents.config(params.text_document.uri)) is None:
        return None
    reply = await server.background.quickly(requests.signature, server.documents.request(document, params.position))
    if reply.value is None:
        return None
    return signature_help(reply.value, server.abilities.markdown_in_signature, server.abilities.parameter_offsets)


async def _hover(server: Server, params: lsp.HoverParams) -> lsp.Hover | None:
    if (document := server.documents.config(params.text_document.uri)) is None:
        return None
    request, word = _at_end_of_word(server.documents.request(document, params.position))
    if not word:
        return None
    reply = await server.background.quickly(requests.hover, request)
    if reply.value is None:
        return None
    contents = hover_contents(reply.value, server.abilities.markdown_in_hover)
    return lsp.Hover(contents, document.text.range_before(request.before, len(word)))


def _at_end_of_word(request: EditorRequest) -> tuple[EditorRequest, str]:
    """The request with its cursor moved past the word that it is in, and that word."""
    line = request.before.rpartition("\n")[2]
    is_flags = header_start(line + request.after.partition("\n")[0]) is not None
    letters = _FLAG if is_flags else _WORD
    rest = next(letters.finditer(request.after))[0]
    start = next(letters.finditer(line[::-1]))[0][::-1]
    return replace(request, before=request.before + rest, after=request.after[len(rest) :]), start + rest


async def _definition(server: Server, params: lsp.DefinitionParams) -> lsp.Location | None:
    if (document := server.documents.config(params.text_document.uri)) is None:
        return None
    found = requests.definition(server.documents.request(document, params.position)).value
    return _location(server, document, found) if found else None


def _location(server: Server, document: OpenText, found: Definition) -> lsp.Location:
    home: OpenText | None = document
    if found.cell:
        home = server.documents.defining_cells(document)[found.cell]
    elif found.file:
        home = server.documents.file_at(found.file)
    if home:
        return lsp.Location(home.uri, home.text.range(found.place))
    assert found.file
    text = Text(decode(read_file(found.file, Limits())), server.documents.encoding)
    return lsp.Location(found.file.as_uri(), text.range(found.place))


async def _preview(server: Server, params: Any) -> dict[str, object] | None:
    """pygls gives the parameters of a method that it does not know as an object with the same attributes."""
    uri = getattr(getattr(params, "textDocument", None), "uri", None)
    if not isinstance(uri, str):
        raise JsonRpcInvalidParams(f"{PREVIEW} takes a textDocument with a uri")
    if (document := server.documents.config(uri)) is None:
        return None
    reply = await server.background.patiently(_bundle, server.documents.request(document))
    return {"bundle": reply.value} if reply.value else None


def _bundle(request: EditorRequest) -> Reply[dict[str, Any]]:
    from ..render import to_bundle  # only a preview needs it

    description = requests.preview(request).value
    return Reply(to_bundle(description) if description else None)

"""What a client says that it can do, as far as the server cares."""

from __future__ import annotations

from dataclasses import dataclass

from lsprotocol import types as lsp
from pygls.capabilities import get_capability


@dataclass(frozen=True)
class Abilities:
    markdown_in_hover: bool = False
    markdown_in_completion: bool = False
    markdown_in_signature: bool = False
    snippets: bool = False
    parameter_offsets: bool = False
    versioned_edits: bool = False
    refreshes_hints: bool = False
    watches_files: bool = False

    @classmethod
    def of(cls, params: lsp.InitializeParams) -> Abilities:
        def has(path: str) -> bool:
            return bool(get_capability(params.capabilities, path, False))

        def has_markdown(path: str) -> bool:
            return lsp.MarkupKind.Markdown in (get_capability(params.capabilities, path) or ())

        item = "text_document.completion.completion_item"
        signature = "text_document.signature_help.signature_information"
        return cls(
            markdown_in_hover=has_markdown("text_document.hover.content_format"),
            markdown_in_completion=has_markdown(f"{item}.documentation_format"),
            markdown_in_signature=has_markdown(f"{signature}.documentation_format"),
            snippets=has(f"{item}.snippet_support"),
            parameter_offsets=has(f"{signature}.parameter_information.label_offset_support"),
            versioned_edits=has("workspace.workspace_edit.document_changes"),
            refreshes_hints=has("workspace.inlay_hint.refresh_support"),
            watches_files=has("workspace.did_change_watched_files.dynamic_registration"),
        )

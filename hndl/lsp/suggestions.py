"""The completion list, in the protocol's types."""

from __future__ import annotations

import re
from collections.abc import Iterable

from lsprotocol import types as lsp

from ..editor.replies import Item, ItemKind
from .abilities import Abilities
from .cards import markup

_KINDS: dict[ItemKind, lsp.CompletionItemKind] = {
    "operator": lsp.CompletionItemKind.Function,
    "block": lsp.CompletionItemKind.Class,
    "tensor": lsp.CompletionItemKind.Variable,
    "constant": lsp.CompletionItemKind.Constant,
    "argument": lsp.CompletionItemKind.Property,
    "option": lsp.CompletionItemKind.Property,
    "value": lsp.CompletionItemKind.Value,
    "keyword": lsp.CompletionItemKind.Keyword,
}
TRIGGERS = ('"', "'", "=", "-", ".")
_HAS_BRACKET = re.compile(r"\w*\s*\(")


def worth_opening_for(trigger: str | None, items: Iterable[Item]) -> list[Item]:
    """After `h =` or `a -` a list of every name would only be in the way."""
    if trigger == "=":
        return [item for item in items if item.kind == "value"]
    if trigger == "-":
        return [item for item in items if item.text.startswith("-")]
    return list(items)


def completion_list(items: Iterable[Item], replaced: lsp.Range, after: str, client: Abilities) -> lsp.CompletionList:
    """`replaced` is the word so far, and `after` the text that follows the cursor."""
    needs_brackets = not _HAS_BRACKET.match(after)
    entries = [_entry(item, rank, replaced, needs_brackets, client) for rank, item in enumerate(items)]
    return lsp.CompletionList(is_incomplete=False, items=entries)


def _entry(item: Item, rank: int, replaced: lsp.Range, needs_brackets: bool, client: Abilities) -> lsp.CompletionItem:
    entry = lsp.CompletionItem(
        label=item.text,
        kind=_KINDS[item.kind],
        sort_text=f"{rank:06}",
        filter_text=item.text.strip('"'),  # so that `d` finds `"down2"`
    )
    if item.detail and item.kind in ("operator", "argument", "option"):  # a sentence, where the others have a shape
        entry.documentation = markup(item.detail, client.markdown_in_completion)
    elif item.detail:
        entry.detail = item.detail

    inserted = item.text
    is_call = item.kind in ("operator", "block") and needs_brackets
    if is_call and client.snippets:
        inserted += "($0)" if item.needs_arguments else "()"  # a name has nothing that a snippet must escape
        entry.insert_text_format = lsp.InsertTextFormat.Snippet
    entry.text_edit = lsp.TextEdit(replaced, inserted)
    return entry

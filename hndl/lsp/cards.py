"""Hover cards and signatures, in the protocol's types."""

from __future__ import annotations

import re

from lsprotocol import types as lsp

from ..editor.replies import Card, Signature

_CODE = re.compile(r"`([^`]+)`|(\[[^`\[\]]+\])")
"""What stands in backticks, or a shape."""
_MARKUP = re.compile(r"[\\`*\[\]<&#|~$]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word means nothing, and is left alone because Neovim would show its backslash."""


def markup(text: str, as_markdown: bool) -> lsp.MarkupContent | str:
    """One of the editor's texts, in which only backticks mean anything."""
    if as_markdown:
        return lsp.MarkupContent(lsp.MarkupKind.Markdown, _escaped(text))
    return text


def _escaped(text: str) -> str:
    """A checkpoint's names are not ours, and must not be able to make a link or load a picture."""
    text = " ".join(text.split())
    parts: list[str] = []
    position = 0
    for code in _CODE.finditer(text):
        if parts and code.start() == position:
            parts.append(" ")  # two spans that touch would be read as one
        parts.append(_escaped_prose(text[position : code.start()]))
        parts.append(f"`{code[1] or code[2]}`")
        position = code.end()
    return "".join([*parts, _escaped_prose(text[position:])])


def _escaped_prose(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _fenced(text: str, language: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def hover_contents(card: Card, as_markdown: bool) -> lsp.MarkupContent:
    """What is particular to this call comes before the operator's description, as a long card scrolls."""
    width = max((len(heading) for heading, _ in card.rows), default=0)
    facts = "\n".join(f"{heading:{width}}  {fact}" for heading, fact in card.rows)
    if not as_markdown:
        reasons = ["\n  ".join([reason.title, *reason.steps]) for reason in card.reasons]
        sections = [card.title, facts, *reasons, *card.paragraphs]
        return lsp.MarkupContent(lsp.MarkupKind.PlainText, "\n\n".join(filter(None, sections)))

    sections = [_fenced(card.title, "python")]
    if facts:
        sections.append(_fenced(facts, "text"))
    for reason in card.reasons:
        steps = "\n".join(f"- {_escaped(step)}" for step in reason.steps)
        sections.append(f"**{_escaped(reason.title)}**\n{steps}")
    if card.paragraphs and len(sections) > 1:
        sections.append("---")
    sections += map(_escaped, card.paragraphs)
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, "\n\n".join(sections))


def signature_help(signature: Signature, as_markdown: bool, with_offsets: bool) -> lsp.SignatureHelp:
    """Without offsets, an editor looks for each parameter's text in the label."""
    label = f"{signature.name}("
    parameters: list[lsp.ParameterInformation] = []
    for text in signature.parameters:
        if parameters:
            label += ", "
        start = _utf16_length(label)
        label += text
        parameters.append(lsp.ParameterInformation((start, _utf16_length(label)) if with_offsets else text))
    # An index beyond the last marks none in most editors. Without one they would mark the first.
    active = signature.active if signature.active >= 0 else len(parameters)
    information = lsp.SignatureInformation(
        label=f"{label})",
        documentation=markup(signature.help, as_markdown) if signature.help else None,
        parameters=parameters,
        active_parameter=active,  # or lsprotocol would write null, which VS Code takes for none
    )
    return lsp.SignatureHelp([information], active_signature=0, active_parameter=active)


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2

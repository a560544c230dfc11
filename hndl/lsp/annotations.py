"""Problems, their fixes, and hints, in the protocol's types."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types as lsp

from ..editor.replies import Annotations, Hint, QuickFix, Underline
from .documents import OpenText
from .text import Text

_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}


def diagnostic(text: Text, problem: Underline) -> lsp.Diagnostic:
    """The fixes are in the message too, since most editors show them only on request."""
    lines = [problem.message]
    if problem.label:
        lines.append(f"here: {problem.label}")
    lines += [f"note: {note}" for note in problem.notes]
    lines += [f"help: {remedy}" for remedy in problem.help]
    lines += [f"fix: {fix.title}" for fix in problem.fixes]
    return lsp.Diagnostic(
        range=text.range(problem.place),
        message="\n".join(lines),
        severity=_SEVERITIES[problem.severity],
        code=problem.code,
        source="hndl",
    )


def code_actions(
    document: OpenText, annotations: Annotations, wanted: lsp.Range, with_version: bool
) -> Iterator[lsp.CodeAction]:
    """The fixes of the problems on the lines of a range. The cursor need not be on the underline itself."""
    for problem in annotations.problems:
        if problem.place.end_line - 1 < wanted.start.line or wanted.end.line < problem.place.line - 1:
            continue
        for fix in problem.fixes:
            yield lsp.CodeAction(
                title=fix.title,
                kind=lsp.CodeActionKind.QuickFix,
                diagnostics=[diagnostic(document.text, problem)],
                is_preferred=fix is problem.fixes[0],
                edit=_workspace_edit(document, fix, with_version),
            )


def _workspace_edit(document: OpenText, fix: QuickFix, with_version: bool) -> lsp.WorkspaceEdit:
    """A fix was tried on one text. The version lets the editor refuse it for any other."""
    text = document.text
    edits = [lsp.TextEdit(text.range(edit.place), text.with_own_line_ends(edit.text)) for edit in fix.edits]
    if not with_version:
        return lsp.WorkspaceEdit(changes={document.uri: edits})
    target = lsp.OptionalVersionedTextDocumentIdentifier(uri=document.uri, version=document.version)
    return lsp.WorkspaceEdit(document_changes=[lsp.TextDocumentEdit(target, edits)])


def inlay_hints(text: Text, annotations: Annotations, wanted: lsp.Range, with_waits: bool) -> Iterator[lsp.InlayHint]:
    """A line has one hint, since Helix puts no space between two."""
    waits = annotations.waits if with_waits else ()
    by_line = {hint.line: hint for hint in annotations.hints}
    by_line.update({wait.line: Hint(wait.line, f"{wait.text}…") for wait in waits})
    for line, hint in sorted(by_line.items()):
        if not wanted.start.line <= line - 1 <= wanted.end.line:
            continue
        passes = "\n".join(f"{number}: {value}" for number, value in enumerate(hint.passes, 1))
        yield lsp.InlayHint(
            position=text.end_of(line),
            label=f"{hint.value} {', '.join(hint.inferred)}".strip(),
            kind=lsp.InlayHintKind.Type,
            tooltip=passes or None,
            padding_left=True,
        )

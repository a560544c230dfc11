"""Diagnostics as the editor underlines them, with each fix as edits to the text."""

from __future__ import annotations

from dataclasses import replace

from ..errors import Diagnostic, Fix
from ..language.flags import shape_edits
from ..solver.wording import ENDING
from .document import Document
from .replies import QuickFix, TextEdit, TextRange, Underline
from .unknowns import NO_PROVIDER

_UNREGISTERED = ("there is no operator called", NO_PROVIDER)


def as_problem(document: Document, diagnostic: Diagnostic) -> Underline:
    fixes = {fix.title: edits for fix in diagnostic.fixes if (edits := _edits(document, fix))}
    return Underline(
        code=diagnostic.code,
        severity=diagnostic.severity,
        message=diagnostic.message,
        place=TextRange.of(diagnostic.span) if diagnostic.span else _first_line(document),
        unfinished=diagnostic.message.startswith(ENDING),
        label=diagnostic.label,
        notes=diagnostic.notes,
        help=tuple(remedy for remedy in diagnostic.remedies if remedy not in fixes),
        fixes=tuple(QuickFix(title, edits) for title, edits in fixes.items()),
    )


def option_problems(document: Document) -> list[Diagnostic]:
    """What is wrong with the paths in `init`, `trainable` and `tie`, which only the layers themselves can tell."""
    from ..torch.state.survey import Survey  # loads PyTorch

    return Survey.of(document.analysis, document.analysis.registry).problems


def for_a_file(diagnostic: Diagnostic) -> Diagnostic:
    """A file's kernel cannot be given a registry, so a name that it lacks may be right."""
    if not diagnostic.message.startswith(_UNREGISTERED):
        return diagnostic
    if "registry" in diagnostic.help:
        remedy = "if it is yours, add --registry MODULE:NAME to the header, and to hndl check"
        diagnostic = replace(diagnostic, help=remedy)
    note = "in a file the editor knows only built-in operators, and no providers"
    return replace(diagnostic, notes=(*diagnostic.notes, note))


def _first_line(document: Document) -> TextRange:
    """Where a problem goes that has no place of its own."""
    for number, line in enumerate(document.lines, 1):
        if line.strip():
            return TextRange(number, 1, number, len(line) + 1)
    return TextRange(1, 1, 1, 1)


def _edits(document: Document, fix: Fix) -> tuple[TextEdit, ...]:
    """A fix's edits, or none if it changes a shape that is not written in the flags."""
    edits = list(fix.edits)
    magic = document.flags
    for flag, shapes, on_magic_line in (
        ("--input", fix.input_shape or {}, magic.inputs),
        ("--output", fix.output_shape or {}, magic.outputs),
    ):
        changes = shape_edits(magic if on_magic_line else document.header, flag, shapes)
        if changes.keys() != shapes.keys():
            return ()
        edits += changes.values()
    return tuple(TextEdit(TextRange.of(span), text) for span, text in edits)

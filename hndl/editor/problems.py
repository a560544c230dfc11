"""Diagnostics as the editor underlines them, with each fix as edits to the text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..errors import Diagnostic, Edit, Fix, Span
from ..language.flags import shape_edits
from ..solver.wording import ENDING
from .document import Document

_UNREGISTERED = ("there is no operator called", "the registry has no provider")


def problems(document: Document, diagnostics: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    found = []
    for diagnostic in diagnostics:
        fixes = {fix.title: edits for fix in diagnostic.fixes if (edits := _edits(document, fix))}
        found.append(
            {
                "code": diagnostic.code,
                "severity": diagnostic.severity,
                "message": diagnostic.message,
                "place": (diagnostic.span or _opening(document))[:4],
                "unfinished": diagnostic.message.startswith(ENDING),
                "label": diagnostic.label,
                "notes": diagnostic.notes,
                "help": [remedy for remedy in diagnostic.remedies if remedy not in fixes],
                "fixes": [
                    {"title": title, "edits": [{"place": span[:4], "text": text} for span, text in edits]}
                    for title, edits in fixes.items()
                ],
            }
        )
    return found


def option_problems(document: Document) -> list[Diagnostic]:
    """What is wrong with the paths in `init`, `trainable` and `tie`, which only the layers themselves can tell."""
    from ..torch.costs import Survey

    return Survey.of(document.analysis, document.registry).problems


def in_a_file(diagnostic: Diagnostic) -> Diagnostic:
    """A file's kernel cannot be given a registry, so a name that it lacks may be right."""
    if not diagnostic.message.startswith(_UNREGISTERED):
        return diagnostic
    if "registry" in diagnostic.help:
        diagnostic = replace(diagnostic, help="check a file that has others with hndl check --registry MODULE:NAME")
    note = "in a file the editor knows only built-in operators, and no providers"
    return replace(diagnostic, notes=(*diagnostic.notes, note))


def _opening(document: Document) -> Span:
    """Where a problem goes that has no place of its own."""
    number, line = next(((n, line) for n, line in enumerate(document.lines, 1) if line.strip()), (1, ""))
    return Span(number, 1, number, len(line) + 1)


def _edits(document: Document, fix: Fix) -> tuple[Edit, ...]:
    """A fix's edits. New shapes become edits of the flags, if all of them are written there."""
    edits = list(fix.edits)
    for flag, side, shapes in (("--input", "inputs", fix.input_shape), ("--output", "outputs", fix.output_shape)):
        flags = document.flags if getattr(document.flags, side) else document.header
        changes = shape_edits(flags, flag, shapes or {})
        if changes.keys() != (shapes or {}).keys():
            return ()
        edits += changes.values()
    return tuple(edits)

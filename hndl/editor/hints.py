"""What the editor writes at the end of each line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ..errors import Span
from ..shapes import format_shape
from ..solver import Node
from ..text import listing
from .document import Document, is_constant

_ASSIGNMENT = re.compile(r"(\w+)\s*=\s*(.*)")
_LONGEST_ARGUMENT = 24
"""A longer value, such as a checkpoint's revision, would crowd out the rest."""


def hints(document: Document) -> list[dict[str, Any]]:
    """For each line: its `value`, its `inferred` arguments, and the values of all `passes` where they differ."""
    analysis = document.analysis
    found: dict[int, dict[str, Any]] = {}
    last = {span.end_line: span for span in sorted(document.values, key=lambda span: span[2:4])}
    for line, span in last.items():
        values = document.values[span]
        shown = [document.show(value) for value in values]
        if any(shown) and not (is_constant(values[0]) and _needless(document, span, shown)):
            shown = [text or "?" for text in shown]
            found[line] = {"value": span_of(shown), "passes": shown[:50] if len(set(shown)) > 1 else []}

    calls: dict[Span, list[Node]] = {}
    for node in analysis.nodes:
        if node.span and node.inferred:
            calls.setdefault(node.span, []).append(node)
    for span in sorted(calls, key=lambda span: span[2:4]):
        if inferred := inferred_arguments(document, calls[span]):
            found.setdefault(span.end_line, {}).setdefault("inferred", []).extend(inferred)

    if (head := document.flags.span or document.header.span) and (summary := _inputs(document)):
        found[head.line] = summary
    return [{"line": line, "value": "", "inferred": [], "passes": [], **found[line]} for line in sorted(found)]


def span_of(texts: Iterable[str], joint: str = " … ") -> str:
    """One value that never changes, or else the first and the last that differs from it."""
    first, *others = texts
    return next((f"{first}{joint}{text}" for text in reversed(others) if text != first), first)


def inferred_arguments(document: Document, nodes: list[Node]) -> list[str]:
    """`name=value` for the nodes of one call, which a loop or a block may have made several times."""
    operator, found = document.registry[nodes[0].op], []
    for name in dict.fromkeys(name for node in nodes for name in node.inferred):
        values = [operator.args[name].show(node.args[name]) if name in node.args else "?" for node in nodes]
        if max(map(len, values)) <= _LONGEST_ARGUMENT and values != ['""'] * len(values):
            found.append(f"{name}={span_of(values, '…')}")
    return found


def _needless(document: Document, span: Span, shown: list[str]) -> bool:
    """Whether a constant is written out anyway, or may have been replaced through `--use`."""
    match = _ASSIGNMENT.fullmatch(span.text[span.column - 1 : span.end_column - 1])
    if not match or document.constants.keys() & set(re.findall(r"\w+", match[0].rpartition("=")[0])):
        return True
    return len(set(shown)) == 1 and not re.search(r"[\w)]\s*[-+*/%\[]|^[^\W\d]\w*$", re.sub(r"\de-", "", match[2]))


def _inputs(document: Document) -> dict[str, Any]:
    """The inputs that the flags do not spell out, and the conditions on free axes."""
    analysis, span = document.analysis, document.flags.span
    given = document.flags.inputs or document.header.inputs
    copied = span is not None and "@" in span.text
    ports = [port for port in analysis.inputs if port.shape and (copied or None in (given.get(port.name) or [None]))]
    value = ", ".join(f"{port.name} {format_shape(port.shape)}" for port in ports)
    needs = [f"needs {listing(analysis.conditions, most=3)}"] if analysis.conditions else []
    return {"value": value, "inferred": needs} if value or needs else {}

"""What the editor writes at the end of each line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ..errors import Span
from ..plan.to_graph import operator_of
from ..shapes import format_shape
from ..solver import Node, Port
from ..text import listing
from ..values import Initializer
from .document import Document, is_constant
from .replies import Hint
from .unknowns import unknown_names

_LONGEST_ARGUMENT = 24
"""A longer value, such as a checkpoint's revision, would crowd out the rest."""
_MOST_PASSES = 50

_ASSIGNMENT = re.compile(r"([\w\s,*]+?)\s*=\s*(.*)")
_CONDITION = re.compile(r"(el)?if\b")
_COMPUTED = re.compile(r"[\w)\]]\s*[-+*/%\[(<>]|[=!]=|\b(if|for|and|or|not|in|shape|ndim)\b|^[^\W\d]\w*$")
"""Arithmetic, an index, a call, a decision, a size, or another name."""
_NEGATIVE_EXPONENT = re.compile(r"\de-")


def hints(document: Document) -> tuple[Hint, ...]:
    analysis = document.analysis  # which fills `document.values`
    by_line: dict[int, Hint] = {}

    # A line shows the value of its last statement.
    last_statements = {span.end_line: span for span in sorted(document.values, key=_end)}
    for line, span in last_statements.items():
        if hint := _value_hint(document, span):
            by_line[line] = hint

    calls: dict[Span, list[Node]] = {}
    for node in analysis.nodes:
        # A node of an imported block has the place of the block's call, whose arguments are not the node's.
        is_imported = any(group.kind == "block" and group.line == node.line for group in node.groups)
        if node.inferred and not is_imported and (call := node.span):
            calls.setdefault(call, []).append(node)
    for span in sorted(calls, key=_end):
        if inferred := inferred_arguments(document, calls[span]):
            hint = by_line.get(span.end_line) or Hint(span.end_line)
            by_line[hint.line] = replace(hint, inferred=(*hint.inferred, *inferred))

    if hint := _flags_hint(document):
        by_line[hint.line] = hint
    return tuple(by_line[line] for line in sorted(by_line))


def first_to_last(texts: Iterable[str], separator: str = " … ") -> str:
    """One value that never changes, or else the first and the last that differs from it."""
    first, *others = texts
    for text in reversed(others):
        if text != first:
            return f"{first}{separator}{text}"
    return first


def inferred_arguments(document: Document, nodes: list[Node]) -> list[str]:
    """`name=value` for the nodes of one call, which a loop or a block may have made several times."""
    nodes = [node for node in nodes if node.identity]  # a wrong call has no arguments
    if len({node.identity for node in nodes}) != 1:  # the call is of a variable
        return []
    operator = operator_of(nodes[0], document.registry)
    found = []
    for name in dict.fromkeys(name for node in nodes for name in node.inferred):
        show = operator.args[name].show
        values = [show(node.args[name]) if name in node.args else "?" for node in nodes]
        is_empty_text = set(values) == {'""'}
        if max(map(len, values)) <= _LONGEST_ARGUMENT and not is_empty_text:
            found.append(f"{name}={first_to_last(values, '…')}")
    return found


def _end(span: Span) -> tuple[int, int]:
    return span.end_line, span.end_column


def _value_hint(document: Document, statement: Span) -> Hint | None:
    values = document.values[statement]
    shown = [document.show(value) for value in values]
    if not any(shown):
        return None
    varies = len(set(shown)) > 1
    if is_constant(values[0]) and not _is_worth_showing(document, statement, varies):
        return None
    shown = [text or "?" for text in shown]
    passes = tuple(shown[:_MOST_PASSES]) if varies else ()
    return Hint(statement.end_line, first_to_last(shown), passes=passes)


def _is_worth_showing(document: Document, statement: Span, varies: bool) -> bool:
    """A constant is not, if it is written out anyway, or may have been replaced through `--use`."""
    text = statement.text[statement.column - 1 : statement.end_column - 1]
    assignment = _ASSIGNMENT.fullmatch(text)
    if _CONDITION.match(text):
        return True
    if assignment is None or isinstance(document.values[statement][0], Initializer):
        return False
    targets = re.findall(r"\w+", assignment[0].rpartition("=")[0])
    if any(name in document.constants for name in targets):
        return False
    expression = _NEGATIVE_EXPONENT.sub("", assignment[2])  # 1e-5 is no subtraction
    return varies or _COMPUTED.search(expression) is not None


def _flags_hint(document: Document) -> Hint | None:
    """The inputs that the flags do not spell out, the conditions on free axes, and what cannot be known."""
    span = document.flags.span or document.header.span
    if span is None:
        return None
    analysis = document.analysis
    inputs = [
        f"{port.name} {format_shape(port.shape)}"
        for port in analysis.inputs
        if port.shape and not _is_spelled_out(document, port)
    ]
    remarks = []
    if analysis.conditions:
        remarks.append(f"needs {listing(analysis.conditions, most=3)}")
    if unknown := unknown_names(document.unknowns, analysis):
        remarks.append(f"unknown until it runs: {listing(unknown, most=3)}")
    return Hint(span.line, ", ".join(inputs), tuple(remarks)) if inputs or remarks else None


def _is_spelled_out(document: Document, port: Port) -> bool:
    magic = document.flags.span
    if port.name in document.unknowns.inputs:
        return True
    has_unknown_shape = document.unknowns.inputs or document.unknowns.outputs
    if magic and "@" in magic.text and not has_unknown_shape:  # a shape is copied from a variable
        return False
    written = (document.flags.inputs or document.header.inputs).get(port.name)
    return written is not None and None not in written

"""What hovering over a word shows."""

from __future__ import annotations

import re

from ..language.flags import header_start
from ..language.functions import FUNCTIONS
from ..operator.declaration import Operator
from ..shapes import shown_shape
from ..solver import Node
from .cursor import OpenCall, locate
from .document import Document
from .hints import first_to_last, inferred_arguments
from .reasons import reasons_for
from .replies import Card
from .scope import Scope, Variable
from .signatures import operator_parameters, parameter_meaning
from .vocabulary import FLAGS, OPTIONS

_SHORT_FLAGS = {"--input": "-i", "--output": "-o"}
_MOST_PORTS = 8

# What follows a keyword in a call, and what follows a name that its statement assigns.
_EQUALS = re.compile(r"\s*=(?!=)")
_REST_OF_ASSIGNMENT = re.compile(r"[\w\s,()]*=(?!=)[^\n;]*")


def hover_card(document: Document, before: str, after: str) -> Card | None:
    """The card for the word that `before` ends with."""
    line = before.rpartition("\n")[2]
    if header_start(line) is not None:
        return _flag_card(line.split()[-1])
    cursor = locate(before)
    word = cursor.word
    if cursor.quote or cursor.in_comment or not word.isidentifier():
        return None
    if cursor.call and _EQUALS.match(after):
        return _keyword_card(document, cursor.call, word)

    # A name that this statement assigns means its new value. Any other means the value from before.
    assignment = None if cursor.call else _REST_OF_ASSIGNMENT.match(after)
    offset = len(before) + assignment.end() if assignment else len(before) - len(word)
    if variable := Scope(document, offset).get(word):
        return _variable_card(document, word, variable)
    if word in FUNCTIONS and word not in document.registry:
        return Card(FUNCTIONS[word].usage, _paragraphs("As in Python. It is worked out while the network is built."))
    if operator := document.registry.get(word):
        start = (before.count("\n") + 1, len(line) - len(word) + 1)
        nodes = [node for node in document.analysis.nodes if node.op == word and node.span and node.span[:2] == start]
        return _operator_card(document, operator, word, nodes)
    return None


def _flag_card(written: str) -> Card | None:
    flag = FLAGS.get(_SHORT_FLAGS.get(written, written))
    return Card(f"{written} {flag.value}", _paragraphs(flag.meaning)) if flag else None


def _keyword_card(document: Document, call: OpenCall, keyword: str) -> Card | None:
    operator = document.registry.get(call.name)
    meaning = parameter_meaning(operator, keyword) if operator else OPTIONS.get(keyword)
    return Card(keyword, _paragraphs(meaning)) if meaning else None


def _variable_card(document: Document, name: str, variable: Variable) -> Card | None:
    if not variable.detail:
        return None
    separator = {"block": "", "constant": " = ", "tensor": " "}[variable.kind]
    reasons = reasons_for(document.analysis, variable.made_by) if variable.made_by else ()
    return Card(f"{name}{separator}{variable.detail}", reasons=reasons)


def _operator_card(document: Document, operator: Operator, name: str, nodes: list[Node]) -> Card:
    """`nodes` are those that this call made."""
    title = f"{name}({', '.join(operator_parameters(operator))})"
    opening = operator.doc.split("\n\n")[0]
    paragraphs = _paragraphs(operator.summary, f"`{operator.pattern.text}`", operator.shape_text, opening)
    if not nodes:
        return Card(title, paragraphs)
    return Card(title, paragraphs, _facts(document, nodes), reasons_for(document.analysis, nodes[0].id))


def _paragraphs(*texts: str) -> tuple[str, ...]:
    return tuple(" ".join(text.split()) for text in texts if text)


def _facts(document: Document, nodes: list[Node]) -> tuple[tuple[str, str], ...]:
    heading = "node" if len(nodes) == 1 else f"{len(nodes):,} nodes"
    rows = [(heading, first_to_last(node.id for node in nodes))]
    for by_node in ([node.input_shapes for node in nodes], [node.output_shapes for node in nodes]):
        for port in list(by_node[0])[:_MOST_PORTS]:
            rows.append((port, first_to_last(shown_shape(shapes.get(port)) for shapes in by_node)))
    if inferred := inferred_arguments(document, nodes):
        rows.append(("inferred", ", ".join(inferred)))
    return tuple(rows)

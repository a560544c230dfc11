"""Signature help, and what hovering over a word shows. Text in backticks is code."""

from __future__ import annotations

import re
from typing import Any

from ..language.flags import header_start
from ..operator.declaration import Operator
from ..shapes import shown_shape
from ..solver import Node
from ..values import literal
from .cursor import locate
from .document import Document
from .hints import inferred_arguments, span_of
from .scope import Scope
from .vocabulary import FLAGS, OPTIONS

Card = dict[str, Any]
_PARAMETER = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|\([^()]*\)|[^,])+""")


def signature(document: Document, before: str) -> Card | None:
    """The call around the cursor: its `parameters`, the index of the `active` one, and `help` for that."""
    cursor = locate(before)
    if not (call := cursor.call) or cursor.in_comment or header_start(cursor.line) is not None:
        return None
    scope, operator = Scope(document, len(before)), None
    if call.name in scope:
        if scope[call.name].kind != "block":
            return None
        # Whether the first parameter gets the current tensor depends on arguments that are still to come.
        parameters, name = list(scope[call.name].parameters), call.keyword
    elif operator := document.registry.get(call.name):
        ports, parameters = _form(operator)
        name = scope.parameters(call, operator)[-1]
        if not call.keyword and len(call.arguments) <= len(ports):
            name = ports[len(call.arguments) - 1]
        parameters = [*ports, *parameters]
    else:
        return None
    names = [text.lstrip("*").partition("=")[0].strip() for text in parameters]
    active = names.index(name) if name in names else -1
    meaning = (_meaning(operator, name) or operator.summary) if operator else OPTIONS.get(name or "", "")
    return {"name": call.name, "parameters": parameters, "active": active, "help": meaning}


def hover(document: Document, before: str, after: str) -> Card | None:
    """The word that `before` ends with: a `title`, `paragraphs`, and `rows` of facts about this use of it."""
    cursor, line = locate(before), before.rpartition("\n")[2]
    word = cursor.word
    if header_start(line) is not None:
        flag = {"--input": "-i", "--output": "-o"}.get(last := line.split()[-1], last)
        return _card(f"{last} {FLAGS[flag][0]}", [FLAGS[flag][1]]) if flag in FLAGS else None
    if cursor.quote or cursor.in_comment or not word.isidentifier():
        return None
    if cursor.call and re.match(r"\s*=(?!=)", after):
        operator = document.registry.get(cursor.call.name)
        meaning = _meaning(operator, word) if operator else OPTIONS.get(word)
        return _card(word, [meaning]) if meaning else None

    # A name that this line assigns means its new value; any other means the value from before.
    assigned = re.match(r"[\w\s,()]*=(?!=)[^\n;]*", after) if not cursor.call else None
    scope = Scope(document, len(before) + assigned.end() if assigned else len(before) - len(word))
    if variable := scope.get(word):
        joint = {"block": "", "constant": " = ", "tensor": " "}[variable.kind]
        return _card(f"{word}{joint}{variable.detail}") if variable.detail else None
    if not (operator := document.registry.get(word)):
        return None
    place = (before.count("\n") + 1, len(line) - len(word) + 1)
    nodes = [node for node in document.analysis.nodes if node.span and node.span[:2] == place and node.op == word]
    paragraphs = [operator.summary, f"`{operator.pattern.text}`", operator.shape_text, operator.doc.split("\n\n")[0]]
    title = f"{word}({', '.join(text for part in _form(operator) for text in part)})"
    return _card(title, paragraphs, _facts(document, nodes) if nodes else [])


def _form(operator: Operator) -> tuple[list[str], list[str]]:
    """The tensors that a call has to name, and its other parameters."""
    first = operator.pattern.inputs[0]
    ports = [port.name for port in operator.pattern.inputs if not port.optional]
    ports = [f"{first.name}0", f"{first.name}1", "…"] if first.variadic else ports if len(ports) > 1 else []
    return ports, [text.strip() for text in _PARAMETER.findall(operator.signature[len(operator.alias) + 1 : -1])]


def _card(title: str, paragraphs: list[str] | None = None, rows: list[tuple[str, str]] | None = None) -> Card:
    return {
        "title": title,
        "paragraphs": [" ".join(text.split()) for text in paragraphs or () if text],
        "rows": rows or [],
    }


def _facts(document: Document, nodes: list[Node]) -> list[tuple[str, str]]:
    rows = [("node" if len(nodes) == 1 else f"{len(nodes):,} nodes", span_of(node.id for node in nodes))]
    for side in ("input_shapes", "output_shapes"):
        for port in list(getattr(nodes[0], side))[:8]:
            rows.append((port, span_of(shown_shape(getattr(node, side).get(port)) for node in nodes)))
    if inferred := inferred_arguments(document, nodes):
        rows.append(("inferred", ", ".join(inferred)))
    return rows


def _meaning(operator: Operator, name: str | None) -> str:
    if arg := operator.args.get(name or ""):
        omitted = " Inferred if left out." if arg.inferable else ""
        return f"{arg.help} It takes {arg.describe()}.{omitted}".strip()
    if name == "policy" and operator.policies:
        sets = {key: (f"{n}={literal(v)}" for n, v in p.requires.items()) for key, p in operator.policies.items()}
        return " ".join(f"`{literal(key)}` sets `{', '.join(pairs)}`." for key, pairs in sets.items())
    for port in operator.pattern.inputs:
        if port.name == name:
            return f"A tensor `{port.layout}`." if port.layout else "A tensor."
    return OPTIONS.get(name or "", "")

"""The catalog and each operator's page, as Markdown."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..api import analyze
from ..language.flags import port_flags
from ..operator.declaration import Example, Operator
from ..registry import Registry
from ..render.numbers import exact
from ..render.report import Report
from ..torch.describe import describe
from ..values import literal


def index_page(registry: Registry, links: bool = True) -> str:
    operators = sorted((registry[alias] for alias in registry), key=lambda operator: operator.category)
    parts = ["# Operators"]
    for category, members in itertools.groupby(operators, lambda operator: operator.category):
        rows = [(f"[`{op.alias}`]({op.alias}.md)" if links else f"`{op.alias}`", op.summary) for op in members]
        parts += [f"## {category.capitalize()}", _table(("Operator", "What it does"), rows)]
    return "\n\n".join(parts) + "\n"


def operator_page(operator: Operator, registry: Registry) -> str:
    parts = [
        f"# `{operator.alias}`",
        operator.summary,
        _fenced(f"{operator.signature}\n{operator.pattern.text}", "text"),
    ]
    parts += [operator.shape_text, operator.doc]
    if operator.args:
        parts += ["## Arguments", _table(("Name", "Default", "Values", "Meaning"), _arguments(operator))]
    if operator.policies:
        rows = [(f"`{name}`", f"`{_keywords(policy.requires.items())}`") for name, policy in operator.policies.items()]
        parts += ["## Policies", _table(("`policy=`", "Sets"), rows)]
    if operator.examples:
        parts += ["## Examples", *(part for example in operator.examples for part in _example(example, registry))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _arguments(operator: Operator) -> Iterator[Sequence[str]]:
    for name, arg in operator.args.items():
        if name == "input_count":
            continue
        default = "inferred" if arg.inferable else "required"
        if name in operator.defaults:
            default = f"`{arg.show(operator.defaults[name])}`"
        yield f"`{name}`", default, arg.describe(), arg.help


def _example(example: Example, registry: Registry) -> Iterator[str]:
    yield example.note
    yield _fenced(f"# hndl: {_flags(example)}\n{example.source.strip()}", "python")
    if example.network:  # a page must come out the same with no connection
        return
    analysis = analyze(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype, registry=registry
    )
    if analysis.errors:
        yield _fenced("\n\n".join(map(str, analysis.errors)), "text")
        return
    description = describe(analysis, macs=False, details=False)
    report = Report(description, whole=True)
    rows = []
    for node, described in zip(analysis.nodes, description.nodes):
        inferred = _keywords((name, node.args[name]) for name in node.inferred)
        output = report.output_text(described)
        rows.append((f"`{node.id}`", f"`{node.op}`", inferred, f"`{output}`", exact(described.cost.parameters)))
    yield _table(("Node", "Operation", "Inferred", "Output", "Parameters"), rows)
    if analysis.conditions:
        yield f"It needs `{'`, `'.join(analysis.conditions)}`."


def _flags(example: Example) -> str:
    inputs = _by_name(example.input_shape, ["x"])
    outputs = _by_name(example.output_shape, ["out"])
    dtypes = _by_name(example.input_dtype, inputs)
    given = {name: dtype for name, dtype in dtypes.items() if dtype}
    return " ".join([*port_flags("-i", inputs, given), *port_flags("-o", outputs, {})])


def _by_name(value: Any, names: Iterable[str]) -> Mapping[str, Any]:
    """A shape or a dtype as a mapping by port, if it is not one already."""
    return value if isinstance(value, Mapping) else dict.fromkeys(names, value)


def _keywords(pairs: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in pairs)


def _fenced(text: str, language: str) -> str:
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = []
    for row in (titles, ["---"] * len(titles), *rows):
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)

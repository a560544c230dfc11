"""The catalog and each operator's page, as Markdown."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..api import analyze
from ..language.flags import port_flags
from ..operator.declaration import Example, Operator
from ..registry import Registry
from ..render import numbers as figures
from ..render.report import Report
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
        if name != "input_count":
            default = (
                f"`{arg.show(operator.defaults[name])}`"
                if name in operator.defaults
                else "inferred"
                if arg.inferable
                else "required"
            )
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
    report = Report(analysis, whole=True)
    rows = [
        (f"`{node.id}`", f"`{node.op}`", _keywords((name, node.args[name]) for name in node.inferred),
         f"`{report.shape(node)}`", figures.exact(report.cost(node).parameters))
        for node in analysis.nodes
    ]  # fmt: skip
    yield _table(("Node", "Operation", "Inferred", "Output", "Parameters"), rows)
    yield f"It needs `{'`, `'.join(analysis.conditions)}`." if analysis.conditions else ""


def _flags(example: Example) -> str:
    inputs = example.input_shape if isinstance(example.input_shape, Mapping) else {"x": example.input_shape}
    outputs = example.output_shape if isinstance(example.output_shape, Mapping) else {"out": example.output_shape}
    dtypes = (
        example.input_dtype if isinstance(example.input_dtype, Mapping) else dict.fromkeys(inputs, example.input_dtype)
    )
    given = {name: dtype for name, dtype in dtypes.items() if dtype}
    return " ".join([*port_flags("-i", inputs, given), *port_flags("-o", outputs, {})])


def _keywords(pairs: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in pairs)


def _fenced(text: str, language: str) -> str:
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (titles, ["---"] * len(titles), *rows)
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |" for line in lines
    )

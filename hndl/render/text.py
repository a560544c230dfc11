"""The plain-text form, for terminals and for comparing outputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..text import count, display_width, printable
from ..torch.costs import Profile
from . import numbers as figures
from .outline import Section
from .report import Argument, Report, Row

_ARGUMENTS_WIDTH = 44
_MARKS = {"failed": " ✗", "warned": " !"}


def write_text(report: Report) -> str:
    network, parts = report.network, []
    if network.inputs:
        sides = [
            ", ".join(f"{p.name} {report.port_text(p)}" for p in ports) for ports in (network.inputs, network.outputs)
        ]
        header = [f"{report.name + ': ' if report.name else ''}{sides[0]} → {sides[1]}"]
        header.append(
            ", ".join(f"on {value}" if what == "device" else f"{value} {what}" for value, what in report.facts)
        )
        header.append(f"needs {', '.join(network.conditions)}" if network.conditions else "")
        lines: list[tuple[str, ...]] = [("Name", "Operation", "Arguments", "Output", *figures.COLUMNS)]
        for row in report.rows():
            lines += _lines(row) if isinstance(row, Row) else [("", "", hidden_text(row), *[""] * 6)]
        parts += ["\n".join(filter(None, header)), _table(lines, 4) + f"\n{report.legend}".rstrip()]
    parts += [printable("\n".join(report.remarks))] if report.remarks else []
    return "\n\n".join([*parts, *map(str, network.diagnostics)])


def hidden_text(section: Section) -> str:
    if section.items and section.group:
        return f"and {count(section.group.repeats - 1, 'more pass', 'more passes')} like this"
    return f"{count(len(section.hidden), 'node')} inside"


def profile_text(profile: Profile) -> str:
    lines = [("Name", *figures.COLUMNS), *((cost.id, *figures.cells(cost)) for cost in (*profile.rows, profile))]
    sizes = ", ".join(f"{name}={size}" for name, size in profile.sizes.items())
    return f"{_table(lines, 1)}\nat {sizes}"


def _lines(row: Row) -> list[tuple[str, ...]]:
    """A row, with its arguments wrapped onto further lines."""
    wrapped = _wrapped(row.arguments)
    operation, indent = row.operation + _MARKS.get(row.status, ""), "  " * row.depth
    if row.kind != "node" and row.kind != "input":  # a title is long, and there are no arguments to take its room
        operation, wrapped = row.repeats or ("block" if row.kind == "section" else "…"), (row.operation,)
    first = (indent + row.name, indent + operation, wrapped[0], row.shape, *row.figures)
    return [first] + [("", "", more, *[""] * 6) for more in wrapped[1:]]


@functools.lru_cache(maxsize=1024)
def _wrapped(arguments: tuple[Argument, ...]) -> tuple[str, ...]:
    lines = [""]
    for word in (argument.text + "*" * argument.inferred for argument in arguments):
        if lines[-1] and len(lines[-1]) + len(word) >= _ARGUMENTS_WIDTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    return tuple(lines)


def _table(lines: Sequence[Sequence[str]], first_number: int) -> str:
    columns = []
    for index, column in enumerate(zip(*lines)):
        widths = {cell: display_width(cell) for cell in set(column)}
        most, pad = max(widths.values()), str.rjust if index >= first_number else str.ljust
        padded = {cell: pad(cell, most + len(cell) - width) for cell, width in widths.items()}
        columns.append([padded[column[0]], "─" * most, *map(padded.__getitem__, column[1:])])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns))

"""The plain-text form, for terminals and for comparing outputs."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ..description import SourceLine, TensorInfo
from ..text import display_width, printable, shorten
from .columns import FIELD_COLUMNS, FIGURE_COLUMNS, SOURCE_COLUMN, TEXT_COLUMNS, field_cells, figure_cells
from .report import ArgumentText, Fold, Report, Row
from .text_table import aligned

_ARGUMENTS_WIDTH = 44
_CODE_WIDTH = 72
_NO_FIGURES = ("",) * (len(FIGURE_COLUMNS) + len(FIELD_COLUMNS))
_MARKS = {"failed": " ✗", "warned": " !"}

Line = tuple[str, ...]


def write_text(report: Report) -> str:
    description = report.description
    parts = []
    if description.has_network:
        parts += [_header(report), _table(report)]
    if description.remarks:
        parts.append(printable("\n".join(description.remarks)))
    parts += map(str, description.diagnostics)
    return "\n\n".join(parts)


def _header(report: Report) -> str:
    def ports(tensors: Iterable[TensorInfo]) -> str:
        return ", ".join(f"{tensor.name} {report.tensor_text(tensor)}" for tensor in tensors)

    description = report.description
    flow = f"{ports(description.inputs)} → {ports(description.outputs)}"
    lines = [f"{description.name}: {flow}" if description.name else flow]
    if report.facts:
        lines.append(", ".join(map(str, report.facts)))
    if report.conditions:
        lines.append(str(report.conditions))
    return "\n".join(lines)


def _table(report: Report) -> str:
    lines: list[Line] = [report.titles]  # a column without a title is left out
    places: dict[int, SourceLine] = {}
    for row in report.rows():
        if isinstance(row, Row) and row.place:
            places[len(lines) + 1] = row.place  # the headings' rule comes before it
        lines += [_under_arguments(row.text)] if isinstance(row, Fold) else _lines(row)
    table = aligned(lines, text_columns=len(TEXT_COLUMNS))
    if places:
        table = _with_places(table.split("\n"), places)
    return f"{table}\n{report.legend}".rstrip()


def _with_places(lines: list[str], places: dict[int, SourceLine]) -> str:
    """Add a last column, with the line of Python of each row that has one."""
    texts = {place: printable(f"{place}  {shorten(place.text, _CODE_WIDTH)}") for place in set(places.values())}
    cells = {0: SOURCE_COLUMN, 1: "─" * len(SOURCE_COLUMN)} | {index: texts[place] for index, place in places.items()}
    width = len(lines[1])
    for index, cell in cells.items():
        padding = " " * (width - display_width(lines[index]))
        lines[index] = f"{lines[index]}{padding}  {cell}".rstrip()
    return "\n".join(lines)


def _lines(row: Row) -> list[Line]:
    """A row, with its arguments wrapped onto further lines."""
    if row.kind in ("node", "input"):
        operation = row.operation + _MARKS.get(row.status, "")
        first, *more = _wrapped(row.arguments)
    else:  # a title is long, and there are no arguments to take its room
        operation = row.repeats or ("block" if row.kind == "section" else "…")
        first = row.operation
        more = []
    indent = "  " * row.depth
    figures = figure_cells(row.cost) + field_cells(row.cost.sees) if row.cost else _NO_FIGURES
    cells = (indent + row.name, indent + operation, first, row.shape, *figures)
    return [cells, *map(_under_arguments, more)]


def _under_arguments(text: str) -> Line:
    return ("", "", text, "", *_NO_FIGURES)


@functools.lru_cache(maxsize=1024)
def _wrapped(arguments: tuple[ArgumentText, ...]) -> tuple[str, ...]:
    lines = [""]
    for text, inferred in arguments:
        word = f"{text}*" if inferred else text
        if lines[-1] and len(lines[-1]) + len(word) >= _ARGUMENTS_WIDTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    return tuple(lines)

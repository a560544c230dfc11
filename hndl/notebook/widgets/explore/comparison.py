"""Show a cell's present results beside those that it started with, as HTML and as text."""

from __future__ import annotations

from collections.abc import Callable
from html import escape
from typing import NamedTuple

from ....render import numbers
from ....text import shorten
from .results import CellResults


class _Measure(NamedTuple):
    """One kind of cost. `field` names it on a `Cost` and on a `Profile`."""

    field: str
    title: str
    format: Callable[[int | None], str]


class _Total(NamedTuple):
    title: str
    value: str
    change: str


_PARAMETERS = _Measure("parameters", "Parameters", numbers.exact)
_MACS = _Measure("macs", "MACs", numbers.rounded)
_WEIGHTS = _Measure("parameter_bytes", "Weights", numbers.size)
_ACTIVATIONS = _Measure("activation_bytes", "Activations", numbers.size)

_TOTALS = (_PARAMETERS, _MACS, _WEIGHTS, _ACTIVATIONS)
_COLUMNS = (_PARAMETERS, _MACS, _ACTIVATIONS)
_MOST_DIAGNOSTICS = 5


def as_text(now: CellResults, start: CellResults) -> str:
    paragraphs = ["\n".join(now.lines), *map(str, now.diagnostics)]
    if now.profile:
        totals = []
        for total in _totals(now, start):
            change = f" ({total.change})" if total.change else ""
            totals.append(f"{total.title} {total.value}{change}")
        paragraphs.append(", ".join(totals))
    return "\n\n".join(paragraphs)


def as_html(now: CellResults, start: CellResults) -> str:
    """The totals, the diagnostics, and a table with a row for each line."""
    tiles = "".join(
        f'<div><span class="hndl-quiet">{total.title}</span> <b>{total.value}</b> {_badge(total.change)}</div>'
        for total in _totals(now, start)
    )
    diagnostics = "".join(
        f'<pre class="hndl-{diagnostic.severity}">{escape(str(diagnostic))}</pre>'
        for diagnostic in now.diagnostics[:_MOST_DIAGNOSTICS]
    )
    cost_titles = "".join(f"<th>{measure.title}</th><th></th>" for measure in _COLUMNS)
    header = f'<tr><th></th><th class="hndl-left">Cell</th><th class="hndl-left">Output</th>{cost_titles}</tr>'
    rows = "".join(_row(line, now, start) for line in range(1, len(now.lines) + 1))
    table = f'<table class="hndl-lines"><thead>{header}</thead><tbody>{rows}</tbody></table>'
    return f'<div class="hndl-tiles">{tiles}</div>{diagnostics}<div class="hndl-scroll">{table}</div>'


def _totals(now: CellResults, start: CellResults) -> list[_Total]:
    totals = []
    for measure in _TOTALS:
        value = getattr(now.profile, measure.field, None)
        before = getattr(start.profile, measure.field, None)
        totals.append(_Total(measure.title, measure.format(value), _change(value, before)))
    return totals


def _row(line: int, now: CellResults, start: CellResults) -> str:
    cells = _source_cell(line, now, start) + _shape_cell(line, now, start)
    cells += "".join(_cost_cells(measure, line, now, start) for measure in _COLUMNS)
    if any(error.line == line for error in now.errors):
        return f'<tr class="hndl-failed"><td class="hndl-quiet">✕</td>{cells}</tr>'
    return f'<tr class=""><td class="hndl-quiet">{line}</td>{cells}</tr>'


def _source_cell(line: int, now: CellResults, start: CellResults) -> str:
    text = now.lines[line - 1]
    classes = "hndl-left hndl-source"
    if line > len(start.lines) or start.lines[line - 1] != text:
        classes += " hndl-moved"
    return f'<td class="{classes}">{escape(shorten(text, 200))}</td>'


def _shape_cell(line: int, now: CellResults, start: CellResults) -> str:
    shape = now.shapes.get(line, "")
    before = start.shapes.get(line, "")
    if before and shape != before:
        return f'<td class="hndl-left hndl-moved" title="was {escape(before)}">{escape(shape)}</td>'
    return f'<td class="hndl-left">{escape(shape)}</td>'


def _cost_cells(measure: _Measure, line: int, now: CellResults, start: CellResults) -> str:
    """A cost and its change. Both are blank for a line that costs nothing."""
    value = getattr(now.costs.get(line), measure.field, 0)
    if value == 0:
        return "<td></td><td></td>"
    before = getattr(start.costs.get(line), measure.field, 0)
    return f"<td>{measure.format(value)}</td><td>{_badge(_change(value, before))}</td>"


def _change(value: int | None, before: int | None) -> str:
    """`+12%`, `−50%` or `×4.0`, and nothing when there is no change or nothing to compare."""
    if not before or value is None or value == before:
        return ""
    if value >= 100 * before:
        return f"×{value / before:,.0f}"
    if value >= 2 * before:
        return f"×{value / before:.1f}"
    sign = "+" if value > before else "−"
    return sign + numbers.share(abs(value - before), before)


def _badge(change: str) -> str:
    if not change:
        return ""
    direction = "less" if change.startswith("−") else "more"
    return f'<span class="hndl-{direction}">{escape(change)}</span>'

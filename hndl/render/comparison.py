"""Several networks side by side, as text and as HTML."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..text import count, printable, shorten
from .chart import Chart, Series, chart_html
from .colours import COLOURS
from .html import text, wrap
from .runs import RULES, VALIDATION, Learning, best_point, have_one_loss, is_share, points_of, quantities, swatch
from .text_table import aligned

_PALETTE = [COLOURS[name] for name in ("blue", "orange", "green", "pink", "violet", "teal", "yellow", "red", "grey")]
_CHANGES_SHOWN = 8
_MOST_CHANGES = 200
_SIGN_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_RULES = (
    ".hndl.hndl .hndl-compared td{text-align:right!important;color:inherit;font:12px/17px var(--mono)}"
    ".hndl.hndl .hndl-compared td:first-child{text-align:left!important;color:var(--quiet);font-family:inherit}"
    ".hndl.hndl .hndl-compared .hndl-best{background:rgb(34 165 94/.16)}"
    ".hndl .hndl-changes{font:12px/1.5 var(--mono);max-width:480px;overflow-wrap:anywhere}"
    ".hndl .hndl-changes div div{padding-left:2ch;text-indent:-2ch}"
    ".hndl .hndl-sign{color:color-mix(in srgb,var(--c) 62%,currentColor)}"
    ".hndl .hndl-section-title{font:600 12px/2 var(--jp-ui-font-family,system-ui,sans-serif)}"
    ".hndl .hndl-body+.hndl-body,.hndl .hndl-legend+.hndl-body{margin-top:14px}"
)


class Figure(NamedTuple):
    """One row of the table."""

    title: str
    values: Sequence[float | None]
    """`None` where it is unknown, or does not apply."""
    write: Callable[..., str]
    direction: int = -1
    """1 if more is better, -1 if less is, and 0 if neither is."""

    def cells(self) -> list[str]:
        return ["" if value is None else self.write(value) for value in self.values]

    def best(self) -> list[bool]:
        """None is the best where all look alike."""
        known = [self.direction * value for value in self.values if value is not None]
        if not self.direction or len(set(filter(None, self.cells()))) < 2:
            return [False] * len(self.values)
        return [value is not None and self.direction * value == max(known) for value in self.values]


class Compared(NamedTuple):
    names: Sequence[str]
    figures: Sequence[Figure]
    changes: Sequence[Sequence[str]]
    """For each network after the first, the lines that lead from the first to it."""
    learnings: Sequence[Learning | None]
    legend: str


def comparison_text(compared: Compared) -> str:
    names = [printable(name) for name in compared.names]
    lines = [["", *(f"{name}  " for name in names)]]
    for figure in compared.figures:
        marks = (" *" if is_best else "  " for is_best in figure.best())
        lines.append([printable(figure.title), *map(str.__add__, figure.cells(), marks)])
    paragraphs = [f"{aligned(lines, text_columns=1)}\n* the best. {compared.legend}"]
    for name, changes in zip(names[1:], compared.changes):
        listed = [*changes[:_MOST_CHANGES], *_rest(changes)] or ["the same layers"]
        paragraphs.append("\n  ".join([f"From {names[0]} to {name}:", *map(printable, listed)]))
    return "\n\n".join(paragraphs)


def _rest(changes: Sequence[str]) -> list[str]:
    return [f"… and {len(changes) - _MOST_CHANGES:,} more"] if len(changes) > _MOST_CHANGES else []


def comparison_html(compared: Compared) -> str:
    colours = [_PALETTE[position % len(_PALETTE)] for position in range(len(compared.names))]
    charts = "".join(map(chart_html, _charts(compared.learnings, colours)))
    keys = [swatch(colour, name) if charts else text(name) for colour, name in zip(colours, compared.names)]
    rows = [f'<tr class="hndl-headings"><td></td>{"".join(f"<td><b>{key}</b></td>" for key in keys)}</tr>']
    for figure in compared.figures:
        cells = (
            f'<td class="hndl-best"><b>{text(cell)}</b></td>' if is_best else f"<td>{text(cell)}</td>"
            for cell, is_best in zip(figure.cells(), figure.best())
        )
        rows.append(f"<tr><td>{text(figure.title)}</td>{''.join(cells)}</tr>")
    parts = [
        f'<div class="hndl-table"><table class="hndl-compared">{"".join(rows)}</table></div>',
        f'<div class="hndl-legend">The best in a row is bold. {text(compared.legend)}</div>',
    ]
    if charts:
        has_validation = any(each and f"{VALIDATION}loss" in each.history for each in compared.learnings)
        lines = "Solid lines are validation, and dashed ones training." if has_validation else "On the training data."
        parts.append(f'<div class="hndl-body">{charts}</div><div class="hndl-legend">{lines}</div>')
    lists = (_changes(compared.names[0], name, each) for name, each in zip(compared.names[1:], compared.changes))
    parts.append(f'<div class="hndl-body">{"".join(lists)}</div>')
    return wrap("".join(parts), RULES + _RULES)


def _changes(first: str, name: str, changes: Sequence[str]) -> str:
    lines = [_change(line) for line in (*changes[:_MOST_CHANGES], *_rest(changes))] or ["<div>the same layers</div>"]
    if len(lines) > _CHANGES_SHOWN + 1:
        summary = f"<summary>{count(len(changes) - _CHANGES_SHOWN, 'more change')}</summary>"
        lines[_CHANGES_SHOWN:] = [f"<details>{summary}{''.join(lines[_CHANGES_SHOWN:])}</details>"]
    title = f'<div class="hndl-section-title">From {text(first)} to {text(name)}</div>'
    return f'<div class="hndl-changes">{title}<div>{"".join(lines)}</div></div>'


def _change(line: str) -> str:
    colour = _SIGN_COLOURS.get(line[0], "grey")
    return f'<div><b class="hndl-sign hndl-{colour}">{line[0]}</b>{text(shorten(line[1:], 240))}</div>'


def _charts(learnings: Sequence[Learning | None], colours: Sequence[str]) -> Iterator[Chart]:
    runs = [(each, colour) for each, colour in zip(learnings, colours) if each]
    for name in dict.fromkeys(name for each, _ in runs for name in quantities(each.history)):
        has_validation = any(VALIDATION + name in each.history for each, _ in runs)
        judged = VALIDATION + name if has_validation else name
        series = [Series(points_of(each.history.get(judged, ())), colour) for each, colour in runs]
        best = best_point(name, [point for each in series for point in each.points])
        if name == "loss" and not have_one_loss(learnings):
            best = None
        if has_validation:
            series[:0] = [
                Series(points_of(each.history.get(name, ())), colour, is_dashed=True, is_faint=True)
                for each, colour in runs
            ]
        yield Chart(name.replace("_", " "), series, max(each.last_epoch for each, _ in runs), best, is_share(name))

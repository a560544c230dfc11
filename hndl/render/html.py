"""The notebook form. Hovering and folding are CSS, not script.

One piece of markup has to read well in three kinds of page:

- A trusted page keeps all of it.
- JupyterLab, for an untrusted notebook, removes the stylesheet and the SVG. It keeps images and `style` attributes.
- `nbconvert --sanitize-html` keeps a few tags (`div`, `span`, `b`, `i`, `em`, `pre`, `code`, `table`, `tr`, `td`) and
  their classes. It drops `style` attributes, and shows any other tag as text. So other tags go inside `_rich`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from html import escape

from ..errors import Diagnostic, excerpt
from ..solver import Port
from ..text import printable
from . import numbers as figures
from .diagram import STYLE, Diagram, colour_of
from .graphviz_runner import LayoutError
from .outline import Section
from .report import Argument, Report, Row
from .svg import Drawing
from .text import hidden_text
from .wiring import write_wiring

_MOST_HIDDEN_ROWS = 200
# Not in style.css, which the extension also loads: there it would hide the picture where sanitising has left only that.
_SWAP = ".hndl .hndl-inline{display:block!important}.hndl.hndl .hndl-figure img{display:none}"
_MARKS = {"failed": "✗", "warned": "!"}

# nbconvert's own stylesheets hide these classes: the first in its lab template, the second in its classic one.
_HIDDEN_BY_NBCONVERT = "jp-FileSize-hidden collapse"
# The attributes of an element that shows only where nbconvert has sanitised them away.
_ONLY_IF_SANITISED = 'style="display:none" hidden'


@functools.cache
def stylesheet() -> str:
    css = re.sub(r"\s*([{};,])\s*", r"\1", re.sub(r"/\*.*?\*/", "", STYLE, flags=re.DOTALL))
    return re.sub(r"\s+", " ", css) + _SWAP


def text(value: str) -> str:
    """Users' text as markup. JupyterLab typesets whatever stands between two `$`, unless an element parts them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(printable(value)))


def _rich(markup: str) -> str:
    """Markup that shows everywhere except where nbconvert has turned it into text."""
    return f'<div class="hndl-rich {_HIDDEN_BY_NBCONVERT}" style="display:block">{markup}</div>'


def wrap(content: str, rules: str = "") -> str:
    sheet = _rich(f"<style>{stylesheet()}{rules}</style>")
    return f'<div class="hndl">{content}{sheet}</div>'


def write_html(report: Report) -> str:
    network = report.network
    messages = "".join(map(_diagnostic, network.diagnostics))
    remarks = "".join(f'<div class="hndl-remark">{text(remark)}</div>' for remark in report.remarks)
    if not network.inputs:
        return wrap(messages + remarks)
    diagram = Diagram(report)
    table, fold_rules = _table(report)
    body = f'<div class="hndl-body"><div class="hndl-table">{table}</div>{_figure(diagram)}</div>'
    linked = ",".join(
        f'.hndl:has([data-node="{key}"]:hover) [data-node="{key}"]' for key in (*diagram.boxes, *diagram.frames)
    )
    return wrap(f"{_header(report)}{messages}{remarks}{body}", f"{linked}{{--lit:1}}{fold_rules}")


def _header(report: Report) -> str:
    def ports(items: Iterable[Port]) -> str:
        return ", ".join(f"{text(port.name)} <b>{text(report.port_text(port))}</b>" for port in items)

    network = report.network
    name = f'<span class="hndl-name">{text(report.name)}</span> ' if report.name else ""
    flow = f'<div class="hndl-flow">{name}{ports(network.inputs)} → {ports(network.outputs)}</div>'
    facts = [
        f"on <b>{text(v)}</b>" if what == "device" else f"<b>{text(v)}</b> {text(what)}" for v, what in report.facts
    ]
    facts += [f"needs <b>{text(', '.join(network.conditions))}</b>"] if network.conditions else []
    chips = " ".join(f"<span>{fact}</span>" for fact in facts)
    return f'<div class="hndl-header">{flow}<div class="hndl-facts">{chips}</div></div>'


def _diagnostic(diagnostic: Diagnostic) -> str:
    parts = [f'<div><b class="hndl-code">{text(diagnostic.heading)}</b> {text(diagnostic.message)}</div>']
    if (span := diagnostic.span) and span.text:
        before, marked, after = map(text, excerpt(span))
        number = f'<span class="hndl-line">{span.line} |</span>'
        label = f'  <span class="hndl-label">← {text(diagnostic.label)}</span>' if diagnostic.label else ""
        parts.append(f'<pre>{number} {before}<b class="hndl-culprit">{marked or " "}</b>{after}{label}</pre>')
    parts += [f'<div class="hndl-cause"><b>note</b> {text(note)}</div>' for note in diagnostic.notes]
    parts += [f'<div class="hndl-help"><b>help</b> {text(remedy)}</div>' for remedy in diagnostic.remedies]
    colour = "red" if diagnostic.severity == "error" else "yellow"
    return f'<div class="hndl-message hndl-{colour}">{"".join(parts)}</div>'


def _table(report: Report) -> tuple[str, str]:
    """The table, and the CSS rules that open its folds."""
    titles = ("Name", "Operation", "Arguments", "Output", *figures.COLUMNS)
    headings = "".join(f'<td role="columnheader"><b>{title}</b></td>' for title in titles)
    rows = [f'<tr class="hndl-headings">{headings}</tr>']
    rules = ""
    room = _MOST_HIDDEN_ROWS
    depths = {}
    for row in report.rows():
        if isinstance(row, Row):
            rows.append(_row(report, row))
            depths[row.key] = row.depth
            continue
        key = report.key(row)
        unfolds = len(row.hidden) <= room
        rows.append(_fold(report, row, depths[key] + 1, unfolds))
        if unfolds:
            room -= len(row.hidden)
            rules += f'.hndl [data-fold="{key}"]:has([open])~[data-fold="{key}"]{{display:table-row!important}}'
    return f'<table>{"".join(rows)}</table><div class="hndl-legend">{text(report.legend)}</div>', rules


def _fold(report: Report, section: Section, depth: int, unfolds: bool) -> str:
    """The row that stands for a section's hidden nodes, followed by their own rows if it `unfolds`."""
    fold = f'data-fold="{report.key(section)}"'
    label = hidden_text(section)
    rows = ""
    if unfolds:
        label = _rich(f"<details><summary>{label}</summary></details>") + f"<i {_ONLY_IF_SANITISED}>{label}</i>"
        for node in section.hidden:
            rows += _row(report, report.row(node, depth), f' {fold} style="display:none"', f" {_HIDDEN_BY_NBCONVERT}")
    else:
        label += "; print the plan to list them"
    return f'<tr class="hndl-folded" {fold}><td colspan="9"{_indent(depth)}>{label}</td></tr>{rows}'


def _indent(depth: int) -> str:
    return f' style="padding-left:{8 + 12 * depth}px"' if depth else ""


def _row(report: Report, row: Row, attributes: str = "", classes: str = "") -> str:
    colour = "grey"
    if row.status == "failed":
        colour = "red"
    elif row.kind == "node":
        colour = colour_of(report, row.operation)
    own = " ".join(f"hndl-{word}" for word in (row.kind, colour, row.status) if word != "resolved")
    hint = f' title="{escape(row.hint)}"' if row.hint else ""
    lead = _title_cells(row) if row.kind in ("section", "gap") else _node_cells(row)
    return f'<tr class="{own}{classes}" data-node="{row.key}"{hint}{attributes}>{lead}{_figure_cells(row)}</tr>'


def _title_cells(row: Row) -> str:
    """A title that spans three columns. Sanitising drops the `colspan`, and two empty cells then take its place."""
    name = row.repeats or row.name
    bold = f"<b>{text(name)}</b> " if name else ""
    fillers = f"<td {_ONLY_IF_SANITISED}></td>" * 2
    return f'<td colspan="3"{_indent(row.depth)}>{bold}{text(row.operation)}</td>{fillers}'


def _node_cells(row: Row) -> str:
    mark = f" {_MARKS[row.status]}" if row.status in _MARKS else ""
    arguments = " ".join(map(_argument, row.arguments))
    return (
        f"<td{_indent(row.depth)}>{text(row.name)}</td><td><b>{text(row.operation)}{mark}</b></td><td>{arguments}</td>"
    )


def _argument(argument: Argument) -> str:
    parts = re.split(r"(?<=\w/)(?=\w)", argument.text)
    if len(parts) == 1:
        markup = text(argument.text)
    else:  # a path wraps between its parts
        markup = "".join(f"<span>{text(part)}</span>" for part in parts)
        markup = f'<span class="hndl-parts">{markup}</span>'
    return f"<i>{markup}*</i>" if argument.inferred else f"<span>{markup}</span>"


def _figure_cells(row: Row) -> str:
    shapes = text(row.shape)
    if "], [" in shapes:
        shapes = "<div>" + shapes.replace("], [", "],</div><div>[") + "</div>"
    parameters, trains, macs, *rest = map(text, row.figures)
    if trains == "frozen":
        trains = "<em>frozen</em>"
    bars = [f' style="--bar:{share:.0%}"' if share else "" for share in row.shares]
    cells = f'<td class="hndl-shape">{shapes}</td><td{bars[0]}>{parameters}</td><td>{trains}</td>'
    return cells + f"<td{bars[1]}>{macs}</td>" + "".join(f"<td>{figure}</td>" for figure in rest)


def _figure(diagram: Diagram) -> str:
    """The diagram in three forms, of which each kind of page shows one."""
    try:
        drawing = Drawing(diagram)
    except LayoutError as error:
        return f'<div class="hndl-legend">{text(str(error))}</div>'
    live = f'<div class="hndl-inline" style="display:none">{drawing.inline()}</div>'
    picture = f'<img src="{drawing.picture()}" alt="Network diagram">'
    lines = f"<code>{text(write_wiring(diagram))}</code>"
    wiring = f'<pre class="hndl-wiring" {_ONLY_IF_SANITISED}><b>Diagram</b>\n{lines}</pre>'
    return f'<div class="hndl-figure" style="--width:{drawing.width}px">{_rich(live + picture)}{wiring}</div>'

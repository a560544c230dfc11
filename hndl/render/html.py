"""The notebook form. Hovering and folding are CSS, not script.

One piece of markup has to read well in three kinds of page:

- A trusted page keeps all of it.
- JupyterLab, for an untrusted notebook, removes the stylesheet and the SVG. It keeps images and `style` attributes.
- `nbconvert --sanitize-html` keeps a few tags (`div`, `span`, `b`, `i`, `em`, `pre`, `code`, `table`, `tr`, `td`) and
  their classes. It drops `style` attributes, and shows any other tag as text. So other tags go inside `_rich`.
"""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path

from ..description import Cost, TensorInfo
from ..errors import Diagnostic, excerpt
from ..text import printable
from .columns import FIGURE_COLUMNS, field_cells, figure_cells
from .diagram import Diagram
from .graphviz_runner import LayoutError
from .report import ArgumentText, Fold, HeaderFact, Report, Row
from .svg import Drawing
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
    """style.css without its comments and spare spaces, since every output holds a copy."""
    css = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    css = re.sub(r"/\*.*?\*/", "", css, flags=re.DOTALL)
    css = re.sub(r"\s*([{};,])\s*", r"\1", css)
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


def with_viewer(output: str, viewer: str) -> str:
    """Add the markup of `embedding.py` to what `write_html` wrote, inside its outermost element."""
    return f"{output.removesuffix('</div>')}{_rich(viewer)}</div>"


def write_html(report: Report) -> str:
    description = report.description
    messages = "".join(map(_diagnostic, description.diagnostics))
    remarks = "".join(f'<div class="hndl-remark">{text(remark)}</div>' for remark in description.remarks)
    if not description.has_network:
        return wrap(messages + remarks)
    diagram = Diagram(report, starred=True)
    table, fold_rules = _table(report)
    body = f'<div class="hndl-body"><div class="hndl-table">{table}</div>{_figure(diagram)}</div>'
    return wrap(f"{_header(report)}{messages}{remarks}{body}", _hover_rule(diagram) + fold_rules)


def _hover_rule(diagram: Diagram) -> str:
    """Hovering over a row or a box lights both."""
    keys = (*diagram.boxes, *diagram.frames)
    selectors = ",".join(f'.hndl:has([data-node="{key}"]:hover) [data-node="{key}"]' for key in keys)
    return f"{selectors}{{--lit:1}}"


def _header(report: Report) -> str:
    def ports(tensors: Iterable[TensorInfo]) -> str:
        return ", ".join(f"{text(tensor.name)} <b>{text(report.tensor_text(tensor))}</b>" for tensor in tensors)

    description = report.description
    name = f'<span class="hndl-name">{text(description.name)}</span> ' if description.name else ""
    flow = f'<div class="hndl-flow">{name}{ports(description.inputs)} → {ports(description.outputs)}</div>'
    facts = [*report.facts, report.conditions] if report.conditions else report.facts
    return f'<div class="hndl-header">{flow}<div class="hndl-facts">{" ".join(map(_fact, facts))}</div></div>'


def _fact(fact: HeaderFact) -> str:
    phrase = f"{text(fact.before)} <b>{text(fact.value)}</b> {text(fact.after)}"
    return f"<span>{phrase.strip()}</span>"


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
    headings = "".join(f'<td role="columnheader"><b>{title}</b></td>' for title in report.titles)
    rows = [f'<tr class="hndl-headings">{headings}</tr>']
    rules = ""
    room = _MOST_HIDDEN_ROWS
    for row in report.rows():
        if isinstance(row, Row):
            rows.append(_row(report, row))
        elif len(row.leaves) > room:
            rows.append(_fold_row(report, row, f"{row.text}; print the plan to list them"))
        else:
            room -= len(row.leaves)
            rows.append(_openable_fold(report, row))
            fold = f'[data-fold="{row.key}"]'
            rules += f".hndl {fold}:has([open])~{fold}{{display:table-row!important}}"
    return f'<table>{"".join(rows)}</table><div class="hndl-legend">{text(report.legend)}</div>', rules


def _openable_fold(report: Report, fold: Fold) -> str:
    """The row that stands for a section's folded nodes, and then their own rows, hidden until it is clicked."""
    label = _rich(f"<details><summary>{fold.text}</summary></details>") + f"<i {_ONLY_IF_SANITISED}>{fold.text}</i>"
    rows = [_fold_row(report, fold, label)]
    hidden = f' data-fold="{fold.key}" style="display:none"'
    for leaf in fold.leaves:
        rows.append(_row(report, report.node_row(leaf, fold.depth), hidden, f" {_HIDDEN_BY_NBCONVERT}"))
    return "".join(rows)


def _fold_row(report: Report, fold: Fold, label: str) -> str:
    cell = f'<td colspan="{len(report.titles)}"{_indent(fold.depth)}>{label}</td>'
    return f'<tr class="hndl-folded" data-fold="{fold.key}">{cell}</tr>'


def _indent(depth: int) -> str:
    return f' style="padding-left:{8 + 12 * depth}px"' if depth else ""


def _row(report: Report, row: Row, attributes: str = "", classes: str = "") -> str:
    own = " ".join(f"hndl-{word}" for word in (row.kind, row.colour, row.status) if word != "resolved")
    hint = f' title="{escape(row.hint)}"' if row.hint else ""
    cells = _title_cells(row) if row.kind in ("section", "gap") else _node_cells(row)
    cells += _shape_cell(row.shape) + _figure_cells(row.cost, report.description.cost)
    if report.has_fields:
        cells += "".join(f"<td>{cell}</td>" for cell in field_cells(row.cost.sees if row.cost else None))
    return f'<tr class="{own}{classes}" data-node="{row.key}"{hint}{attributes}>{cells}</tr>'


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


def _argument(argument: ArgumentText) -> str:
    parts = re.split(r"(?<=\w/)(?=\w)", argument.text)
    if len(parts) == 1:
        markup = text(argument.text)
    else:  # a path wraps between its parts
        markup = "".join(f"<span>{text(part)}</span>" for part in parts)
        markup = f'<span class="hndl-parts">{markup}</span>'
    return f"<i>{markup}*</i>" if argument.inferred else f"<span>{markup}</span>"


def _shape_cell(shape: str) -> str:
    markup = text(shape)
    if "], [" in markup:  # several shapes, each on a line of its own
        markup = "<div>" + markup.replace("], [", "],</div><div>[") + "</div>"
    return f'<td class="hndl-shape">{markup}</td>'


def _figure_cells(cost: Cost | None, whole: Cost) -> str:
    if cost is None:
        return "<td></td>" * len(FIGURE_COLUMNS)
    cells = []
    for column, figure in zip(FIGURE_COLUMNS, figure_cells(cost)):
        part = getattr(cost, column.figure)
        total = getattr(whole, column.figure)
        bar = f' style="--bar:{part / total:.0%}"' if column.has_bar and part and total else ""
        content = "<em>frozen</em>" if figure == "frozen" else text(figure)
        cells.append(f"<td{bar}>{content}</td>")
    return "".join(cells)


def figure_in_two_forms(inline: str, document: str, width: int, title: str, fallback: str = "") -> str:
    """An SVG for pages that keep one, and another as an image for those that do not. `fallback` is markup."""
    live = f'<div class="hndl-inline" style="display:none">{inline}</div>'
    source = "data:image/svg+xml;base64," + base64.b64encode(document.encode()).decode()
    picture = f'<img src="{source}" alt="{escape(printable(title))}">'
    return f'<div class="hndl-figure" style="--width:{width}px">{_rich(live + picture)}{fallback}</div>'


def _figure(diagram: Diagram) -> str:
    """The diagram in three forms, of which each kind of page shows one."""
    try:
        drawing = Drawing(diagram)
    except LayoutError as error:
        return f'<div class="hndl-legend">{text(str(error))}</div>'
    lines = f"<code>{text(write_wiring(diagram))}</code>"
    wiring = f'<pre class="hndl-wiring" {_ONLY_IF_SANITISED}><b>Diagram</b>\n{lines}</pre>'
    return figure_in_two_forms(drawing.inline(), drawing.document(), drawing.width, "Network diagram", wiring)

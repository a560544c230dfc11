"""The notebook form. Hovering and folding are CSS, not script; without CSS the table and a picture remain."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from html import escape

from ..errors import Diagnostic, excerpt, printable
from ..solver import Port
from . import figures
from .diagram import STYLE, Diagram, colour_of
from .layout import LayoutError
from .outline import Section
from .report import Report, Row
from .svg import Drawing
from .text import hidden_text

_MOST_HIDDEN_ROWS = 200
# Not in style.css, which the extension also loads: there it would hide the picture where sanitising has left only that.
_SWAP = ".hndl .hndl-inline{display:block!important}.hndl.hndl .hndl-figure img{display:none}"
_MARKS = {"failed": "✗", "warned": "!"}


@functools.cache
def stylesheet() -> str:
    css = re.sub(r"\s*([{};,])\s*", r"\1", re.sub(r"/\*.*?\*/", "", STYLE, flags=re.DOTALL))
    return re.sub(r"\s+", " ", css) + _SWAP


def text(value: str) -> str:
    """Users' text as markup. JupyterLab typesets whatever stands between two `$`, unless an element parts them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(printable(value)))


def wrap(content: str, rules: str = "") -> str:
    return f'<style>{stylesheet()}{rules}</style><div class="hndl">{content}</div>'


def write_html(report: Report) -> str:
    network = report.network
    messages = "".join(map(_diagnostic, network.diagnostics))
    remarks = "".join(f'<p class="hndl-remark">{text(remark)}</p>' for remark in report.remarks)
    if not network.inputs:
        return wrap(messages + remarks)
    diagram = Diagram(report)
    body = f'<div class="hndl-body"><div class="hndl-table">{_table(report)}</div>{_figure(diagram)}</div>'
    linked = ",".join(
        f'.hndl:has([data-node="{key}"]:hover) [data-node="{key}"]' for key in (*diagram.boxes, *diagram.frames)
    )
    return wrap(f"{_header(report)}{messages}{remarks}{body}", f"{linked}{{--lit:1}}")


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
        label = f'  <span class="hndl-label">← {text(diagnostic.label)}</span>' if diagnostic.label else ""
        parts.append(
            f'<pre><span class="hndl-line">{span.line} |</span> {before}<u>{marked or " "}</u>{after}{label}</pre>'
        )
    parts += [f'<div class="hndl-cause"><b>note</b> {text(note)}</div>' for note in diagnostic.notes]
    parts += [f'<div class="hndl-help"><b>help</b> {text(remedy)}</div>' for remedy in diagnostic.remedies]
    return (
        f'<div class="hndl-message hndl-{"red" if diagnostic.severity == "error" else "yellow"}">{"".join(parts)}</div>'
    )


def _table(report: Report) -> str:
    titles = "".join(f"<th>{title}</th>" for title in ("Name", "Operation", "Arguments", "Output", *figures.COLUMNS))
    parts, room, depths = [], _MOST_HIDDEN_ROWS, {}
    for row in report.rows():
        if isinstance(row, Row):
            parts.append(_row(report, row))
            depths[row.key] = row.depth
        else:
            unfolds = len(row.hidden) <= room
            room -= len(row.hidden) if unfolds else 0
            parts.append(_fold(report, row, depths[report.key(row)] + 1, unfolds))
    table = f"<table><thead><tr>{titles}</tr></thead><tbody>{''.join(parts)}</tbody></table>"
    return f'{table}<p class="hndl-legend">{text(report.legend)}</p>'


def _fold(report: Report, section: Section, depth: int, unfolds: bool) -> str:
    label = hidden_text(section)
    label = f"<details><summary>{label}</summary></details>" if unfolds else f"{label}; print the plan to list them"
    toggle = f'<tr class="hndl-folded"><td colspan="9" style="padding-left:{8 + 12 * depth}px">{label}</td></tr>'
    rows = (_row(report, report.row(node, depth), ' style="display:none"') for node in section.hidden if unfolds)
    return f'</tbody><tbody class="hndl-fold">{toggle}{"".join(rows)}</tbody><tbody>'


def _row(report: Report, row: Row, extra: str = "") -> str:
    indent = f' style="padding-left:{8 + 12 * row.depth}px"' if row.depth else ""
    if row.kind in ("section", "gap"):
        name = f"<b>{text(row.repeats or row.name)}</b> " if row.repeats or row.name else ""
        cells = f'<td colspan="3"{indent}>{name}{text(row.operation)}</td>'
    else:
        arguments = " ".join(
            f"<i>{text(a.text)}*</i>" if a.inferred else f"<span>{text(a.text)}</span>" for a in row.arguments
        )
        arguments = re.sub(r"(?<=\w)/(?=\w)", "/<wbr>", arguments)  # a path wraps between its parts
        mark = f" {_MARKS[row.status]}" if row.status in _MARKS else ""
        cells = f"<td{indent}>{text(row.name)}</td><td><b>{text(row.operation)}{mark}</b></td><td>{arguments}</td>"
    shapes = text(row.shape).replace("], [", "],<br>[")
    parameters, trains, macs, *rest = map(text, row.figures)
    bars = [f' style="--bar:{share:.0%}"' if share else "" for share in row.shares]
    trains = "<em>frozen</em>" if trains == "frozen" else trains
    cells += f'<td class="hndl-shape">{shapes}</td><td{bars[0]}>{parameters}</td><td>{trains}</td>'
    cells += f"<td{bars[1]}>{macs}</td>" + "".join(f"<td>{figure}</td>" for figure in rest)
    colour = "red" if row.status == "failed" else colour_of(report, row.operation) if row.kind == "node" else "grey"
    classes = " ".join(f"hndl-{word}" for word in (row.kind, colour, row.status) if word != "resolved")
    hint = f' title="{escape(row.hint)}"' if row.hint else ""
    return f'<tr class="{classes}" data-node="{row.key}"{hint}{extra}>{cells}</tr>'


def _figure(diagram: Diagram) -> str:
    try:
        drawing = Drawing(diagram)
    except LayoutError as error:
        return f'<p class="hndl-legend">{text(str(error))}</p>'
    # Sanitising an untrusted notebook drops the stylesheet and the SVG, which leaves the picture showing.
    live = f'<div class="hndl-inline" style="display:none">{drawing.inline()}</div>'
    picture = f'<img src="{drawing.picture()}" alt="Network diagram">'
    return f'<div class="hndl-figure" style="--width:{drawing.width}px">{live}{picture}</div>'

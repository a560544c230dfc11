"""A probe's findings and readings, as markup with histograms and as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from ....render import numbers
from ....shapes import format_shape
from ....text import count
from ....torch.probe import Coverage
from ....torch.probe.findings import Finding
from ....torch.probe.statistics import Reading

_MOST_ROWS = 400
_ROWS_AROUND_FINDING = 5
_DECADES = 8
"""A gradient's bar is full for the largest, and empty this many powers of ten below it."""
_NAMES = ("Node", "Operation", "Output")
"""The columns that hold words, and so are aligned left."""
_LABELS = {"nan": "NaN", "infinity": "∞", "batch_norm": "batch norm", "linear": "no activation"}
_NOTHING = "No fault found."


def summary(heading: str, findings: Sequence[Finding], scope: Coverage) -> str:
    """With no finding, what was looked for is in plain view. With one, it is folded away below it."""
    if findings:
        verdict = f'<b class="">{count(len(findings), "finding")}.</b>'
        opening = '<details class="hndl-scope">'
    else:
        verdict = f'<b class="hndl-clear">{_NOTHING}</b>'
        opening = '<details class="hndl-scope" open>'
    boxes = "".join(map(_box, findings))
    parts = "".join(f"<dt>{part}</dt><dd>{escape(faults)}</dd>" for part, faults in scope.looked_for.items())
    limits = "".join(f"<p>{escape(limit)}</p>" for limit in scope.limits)
    looked_for = f"{opening}<summary>What probe looked for</summary><dl>{parts}</dl>{limits}</details>"
    return f"<p>{verdict} {escape(heading)}</p>{boxes}{looked_for}"


def summary_text(heading: str, findings: Sequence[Finding], scope: Coverage) -> str:
    if findings:
        return "\n".join([heading, *(f"{finding.message}. {_sentence(finding.help)}" for finding in findings)])
    parts = (f"  {part}: {faults}" for part, faults in scope.looked_for.items())
    return "\n".join([heading, f"{_NOTHING} Looked for:", *parts, *scope.limits])


def _box(finding: Finding) -> str:
    severity = "error" if finding.kind in ("nan", "infinity") else "warning"
    place = f' data-at="{escape(finding.at)}"' if finding.at else ""
    return (
        f'<div class="hndl-finding hndl-{severity}"{place}>{_mark(finding.kind)}'
        f"<div><b>{escape(finding.message)}.</b><br>{escape(_sentence(finding.help))}</div></div>"
    )


def _sentence(remedy: str) -> str:
    return f"{remedy[0].upper()}{remedy[1:]}."


def _mark(kind: str) -> str:
    return f'<span class="hndl-mark hndl-{kind}">{_LABELS.get(kind, kind)}</span>'


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3g}" if value == 0 or 1e-3 <= abs(value) < 999.5 else f"{value:.1e}"


def _share(share: float) -> str:
    return numbers.share(round(share * 10**12), 10**12) if share else ""


def _columns(readings: Sequence[Reading]) -> dict[str, list[str]]:
    columns = {
        "Node": [reading.id for reading in readings],
        "Operation": [reading.op for reading in readings],
        "Output": [format_shape(reading.shape) for reading in readings],
        "Mean": [_number(reading.mean) for reading in readings],
        "Spread": [_number(reading.std) for reading in readings],
        "Zeros": [_share(reading.zeros) for reading in readings],
        "Time": ["" if reading.seconds is None else f"{1000 * reading.seconds:,.2f} ms" for reading in readings],
    }
    if any(reading.gradient is not None for reading in readings):
        columns["Gradient at output"] = [_number(reading.gradient) for reading in readings]
        columns["of parameters"] = [_number(reading.parameter_gradient) for reading in readings]
    return columns


def text(readings: Sequence[Reading]) -> str:
    columns = []
    for title, cells in _columns(readings).items():
        width = max(map(len, [title, *cells]))
        pad = str.ljust if title in _NAMES else str.rjust
        columns.append([pad(cell, width) for cell in (title, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns))


def table(readings: Sequence[Reading], findings: Sequence[Finding]) -> str:
    marked = {finding.at: finding.kind for finding in reversed(findings) if finding.at}
    leading = next((finding.at for finding in findings if finding.at), None)
    shown = _shown(readings, set(marked))
    columns = _columns(shown)
    bars = _bars(shown)

    rows = []
    for index, reading in enumerate(shown):
        cells = []
        for title, texts in columns.items():
            content = escape(texts[index])
            if title == "Node" and (kind := marked.get(reading.id) or _not_finite(reading)):
                content += f" {_mark(kind)}"
            if title in bars:
                cells.append(f'<td class="hndl-bar" style="--share:{bars[title][index]:.0%}">{content}</td>')
            else:
                cells.append(f"<td{_alignment(title)}>{content}</td>")
        cells.insert(len(_NAMES), f"<td>{_histogram(reading, 'hndl-spark')}</td>")
        style = ' class="hndl-leading"' if reading.id == leading else ""
        rows.append(f'<tr data-id="{escape(reading.id)}"{style}>{"".join(cells)}</tr>')

    titles = [f"<th{_alignment(title)}>{title}</th>" for title in columns]
    titles.insert(len(_NAMES), '<th class="hndl-left">Values</th>')
    markup = (
        f'<div class="hndl-scroll"><table class="hndl-readings"><thead><tr>{"".join(titles)}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>"
    )
    if len(shown) < len(readings):
        markup += f'<p class="hndl-quiet">{len(shown):,} of {len(readings):,} rows; .readings has them all.</p>'
    return markup


def _shown(readings: Sequence[Reading], marked: set[str]) -> list[Reading]:
    """Of very many rows, the first, the last and those around a finding."""
    half = _MOST_ROWS // 2
    kept = {*range(half), *range(len(readings) - half, len(readings))}
    for index, reading in enumerate(readings):
        if reading.id in marked:
            kept.update(range(index - _ROWS_AROUND_FINDING, index + _ROWS_AROUND_FINDING + 1))
    return [reading for index, reading in enumerate(readings) if index in kept]


def _bars(readings: Sequence[Reading]) -> dict[str, list[float]]:
    """The length of each row's bars, from 0 to 1."""
    slowest = max(reading.seconds or 0 for reading in readings) or 1
    gradients = [reading.gradient or 0 for reading in readings]
    steepest = max(filter(math.isfinite, gradients), default=0)

    def length(gradient: float) -> float:
        return max(0, 1 + math.log10(gradient / steepest) / _DECADES) if 0 < gradient < math.inf else 0

    return {
        "Time": [(reading.seconds or 0) / slowest for reading in readings],
        "Gradient at output": [length(gradient) for gradient in gradients],
    }


def _not_finite(reading: Reading) -> str | None:
    if reading.nans:
        return "nan"
    return "infinity" if reading.infinities else None


def _alignment(title: str) -> str:
    return ' class="hndl-left"' if title in _NAMES else ""


def closeup(reading: Reading) -> str:
    facts = [f"{_share(reading.zeros) or '0%'} zeros", f"{_share(reading.dead) or '0%'} of units always zero"]
    facts += [f"{n:,} {name}" for n, name in ((reading.nans, "NaN"), (reading.infinities, "infinite")) if n]
    return (
        f'<div class="hndl-closeup"><p><b>{escape(reading.id)}</b> {escape(reading.op)} '
        f'<span class="hndl-quiet">{", ".join(facts)}</span></p>{_histogram(reading, "hndl-large")}'
        f'<p class="hndl-ends"><span>{_number(reading.minimum)}</span>'
        '<span class="hndl-quiet">heights are square roots of counts; the line is 0</span>'
        f"<span>{_number(reading.maximum)}</span></p></div>"
    )


def _histogram(reading: Reading, size: str) -> str:
    """Square roots keep the other values visible beside a ReLU's zeros."""
    counts = reading.histogram
    if not counts:
        return ""
    heights = [round(100 * math.sqrt(count / max(counts))) for count in counts]
    steps = "".join(f"V{100 - height}h1" for height in heights)
    start = 20 if len(counts) == 1 else 0  # a single value is a thin bar in the middle
    width = len(counts) + 2 * start

    low = reading.minimum
    high = reading.maximum
    zero = ""
    if low < 0 < high:
        zero = f'<path class="hndl-zero" d="M{width * -low / (high - low):.1f} 0V100"/>'
    label = f"from {_number(low)} to {_number(high)}"
    return (
        f'<svg class="{size}" viewBox="0 0 {width} 100" preserveAspectRatio="none" role="img" aria-label="{label}">'
        f'<path d="M{start} 100{steps}V100z"/>{zero}</svg>'
    )

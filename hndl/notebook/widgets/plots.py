"""A probe's readings as a table with histograms, and as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from ...render import figures
from ...shapes import format_shape
from ...torch.findings import Finding
from ...torch.readings import Reading

_MOST_ROWS = 400
_DECADES = 8
"""A gradient's bar is full for the largest, and empty this many powers of ten below it."""
_MARKS = {"nan": "NaN", "infinity": "∞", "dead": "dead", "vanishing": "vanishing", "exploding": "exploding"}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if value == 0 or 1e-3 <= abs(value) < 999.5 else f"{value:.1e}"


def _share(share: float) -> str:
    return figures.share(round(share * 10**12), 10**12) if share else ""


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
    columns = [[title, *cells] for title, cells in _columns(readings).items()]
    padded = [[(cell.ljust if n < 3 else cell.rjust)(max(map(len, c))) for cell in c] for n, c in enumerate(columns)]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded))


def table(readings: Sequence[Reading], findings: Sequence[Finding]) -> str:
    marked = {finding.at: finding.kind for finding in reversed(findings)}
    near = {i + d for i, reading in enumerate(readings) if reading.id in marked for d in range(-5, 6)}
    half = _MOST_ROWS // 2
    shown = [reading for i, reading in enumerate(readings) if i < half or i >= len(readings) - half or i in near]
    columns = _columns(shown)
    slowest = max(reading.seconds or 0 for reading in shown) or 1
    steepest = max((r.gradient for r in shown if r.gradient and math.isfinite(r.gradient)), default=1)

    rows = []
    for index, reading in enumerate(shown):
        sound = reading.gradient and math.isfinite(reading.gradient)
        bars = {
            "Time": (reading.seconds or 0) / slowest,
            "Gradient at output": 1 + math.log10((reading.gradient or 0) / steepest) / _DECADES if sound else 0,
        }
        cells = [
            f'<td class="hndl-bar" style="--share:{max(0, bars[title]):.0%}">{texts[index]}</td>'
            if title in bars
            else f'<td class="{"hndl-left" * (position < 3)}">{escape(texts[index])}</td>'
            for position, (title, texts) in enumerate(columns.items())
        ]
        cells.insert(3, f"<td>{_histogram(reading, 'hndl-spark')}</td>")
        kind = marked.get(reading.id) or ("nan" if reading.nans else "infinity" if reading.infinities else "")
        mark = f'<span class="hndl-mark hndl-{kind}">{_MARKS[kind]}</span>' if kind else ""
        rows.append(f'<tr data-id="{escape(reading.id)}">{"".join(cells)}<td class="hndl-left">{mark}</td></tr>')
    titles = [f'<th class="{"hndl-left" * (position < 3)}">{title}</th>' for position, title in enumerate(columns)]
    titles.insert(3, '<th class="hndl-left">Values</th>')
    rest = f'<p class="hndl-quiet">{len(shown):,} of {len(readings):,} rows; .readings has them all.</p>'
    return (
        f'<div class="hndl-scroll"><table class="hndl-readings"><thead><tr>{"".join(titles)}<th></th></tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div>{rest * (len(shown) < len(readings))}"
    )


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
    counts, low, high = reading.histogram, reading.minimum, reading.maximum
    if not counts:
        return ""
    steps = "".join(f"V{100 - round(100 * math.sqrt(count / max(counts)))}h1" for count in counts)
    start, width = (0, len(counts)) if len(counts) > 1 else (20, 41)
    zero = f'<path class="hndl-zero" d="M{width * -low / (high - low):.1f} 0V100"/>' if low < 0 < high else ""
    label = f"from {_number(low)} to {_number(high)}"
    return (
        f'<svg class="{size}" viewBox="0 0 {width} 100" preserveAspectRatio="none" role="img" aria-label="{label}">'
        f'<path d="M{start} 100{steps}V100z"/>{zero}</svg>'
    )

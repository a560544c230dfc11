"""A small line chart over epochs, as SVG. It needs no script, so it stays in a saved notebook."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from ..text import printable, shorten
from .html import figure_in_two_forms

WIDTH = 380
HEIGHT = 220
_LEFT = 50
_RIGHT = WIDTH - 14
_TOP = 26
_BOTTOM = HEIGHT - 34
_MOST_POINTS = 240
_MOST_DOTS = 30
_GREY_FOR_ANY_THEME = "#7a7f87"

Point = tuple[float, float]


class Series(NamedTuple):
    points: Sequence[Point]
    colour: str
    is_dashed: bool = False
    is_faint: bool = False


class Chart(NamedTuple):
    title: str
    series: Sequence[Series]
    last_epoch: float
    best: Point | None = None
    is_share: bool = False
    """Whether its values are written as percentages."""


def figure_text(value: float, is_share: bool = False) -> str:
    if not math.isfinite(value):
        return "?"
    if is_share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:#.3g}".rstrip(".")


def chart_html(chart: Chart) -> str:
    """It takes the page's text colour where the page allows inline SVG."""
    return figure_in_two_forms(_svg(chart, "currentColor"), _svg(chart, _GREY_FOR_ANY_THEME), WIDTH, chart.title)


class _Scale:
    """From values to heights. A loss that falls by more than a factor of 50 is drawn by its logarithm."""

    def __init__(self, values: Sequence[float], is_share: bool) -> None:
        low = min(values, default=0.0)
        high = max(values, default=1.0)
        self._is_logarithmic = not is_share and low > 0 and high > 50 * low
        if self._is_logarithmic:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            self.ticks = [10.0**power for power in powers[:: math.ceil(len(powers) / 6)]]
            self._ends = (float(powers[0]), float(powers[-1]))
            return
        if high - low <= 1e-6 * abs(high):
            margin = abs(high) / 10 or 0.5
            low -= margin
            high = min(high + margin, 1.0) if is_share and high <= 1 else high + margin
        step = _round_step((high - low) / 5)
        self.ticks = [step * number for number in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]
        self._ends = (self.ticks[0], self.ticks[-1])

    def y(self, value: float) -> float:
        low, high = self._ends
        if self._is_logarithmic:
            value = math.log10(value) if value > 0 else low
        return _BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low)


def _round_step(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _svg(chart: Chart, ink: str) -> str:
    series = [each._replace(points=_thinned(each.points)) for each in chart.series]
    values = [value for each in series for _, value in each.points] + ([chart.best[1]] if chart.best else [])
    scale = _Scale(values, chart.is_share)

    def x(epoch: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * epoch / chart.last_epoch

    parts = [_label(_LEFT, 14, shorten(chart.title, 40), ink, 'font-size="13" font-weight="600"')]
    for tick in scale.ticks:
        parts.append(f'<path d="M{_LEFT} {scale.y(tick):.1f}H{_RIGHT}" stroke="#808080" stroke-opacity=".25"/>')
        caption = f"{100 * tick:g}%" if chart.is_share else f"{tick:,.6g}"
        parts.append(_label(_LEFT - 6, scale.y(tick) + 4, caption, ink, 'text-anchor="end" opacity=".8"'))
    step = _round_step(max(chart.last_epoch / 6, 1))
    for number in range(0, int(chart.last_epoch) + 1, int(step)):
        parts.append(_label(x(number), _BOTTOM + 15, f"{number:,}", ink, 'text-anchor="middle" opacity=".8"'))
    parts.append(_label((_LEFT + _RIGHT) / 2, HEIGHT - 4, "epoch", ink, 'text-anchor="middle" opacity=".8"'))

    for each in series:
        parts += _line(each, [(x(epoch), scale.y(value)) for epoch, value in each.points])
    if chart.best:
        epoch, value = chart.best
        parts.append(f'<circle cx="{x(epoch):.1f}" cy="{scale.y(value):.1f}" r="6" fill="none" stroke="{ink}"/>')
        caption = f"○ best {figure_text(value, chart.is_share)}, epoch {epoch:,.0f}"
        parts.append(_label(_RIGHT, 14, caption, ink, 'text-anchor="end"'))
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    font = 'font-family="system-ui,sans-serif" font-size="11"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}><g {font}>{"".join(parts)}</g></svg>'


def _label(x: float, y: float, words: str, ink: str, attributes: str) -> str:
    # JupyterLab would typeset what stands between two dollar signs.
    words = escape(printable(words)).replace("$", "<tspan>$</tspan>")
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{ink}" {attributes}>{words}</text>'


def _line(series: Series, places: Sequence[Point]) -> Iterator[str]:
    if not places:
        return
    path = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in places)
    look = 'stroke-opacity=".4"' if series.is_faint else 'stroke-width="2"'
    dashes = ' stroke-dasharray="5 4"' if series.is_dashed else ""
    yield f'<path d="{path}" fill="none" stroke="{series.colour}" stroke-linejoin="round" {look}{dashes}/>'
    if not series.is_faint and len(places) <= (1 if series.is_dashed else _MOST_DOTS):
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{series.colour}"/>' for x, y in places)


def _thinned(points: Sequence[Point]) -> list[Point]:
    """The finite points. Of many, neighbours are averaged."""
    finite = [point for point in points if math.isfinite(point[1])]
    size = math.ceil(len(finite) / _MOST_POINTS) or 1
    groups = (finite[start : start + size] for start in range(0, len(finite), size))
    return [(group[-1][0], sum(value for _, value in group) / len(group)) for group in groups]

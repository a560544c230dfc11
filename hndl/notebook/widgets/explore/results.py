"""The shapes and costs of a cell, line by line, beside those that it started with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from html import escape

from ....editor.document import Document
from ....editor.hints import hints
from ....errors import Diagnostic, HNDLError
from ....registry import Registry
from ....render import numbers as figures
from ....text import shorten
from ....torch.costs import Cost, Profile, Survey, profile, total

_FIGURES: dict[str, tuple[str, Callable[[int | None], str]]] = {
    "parameters": ("Parameters", figures.exact),
    "macs": ("MACs", figures.rounded),
    "parameter_bytes": ("Weights", figures.size),
    "activation_bytes": ("Activations", figures.size),
}
_COLUMNS = ("parameters", "macs", "activation_bytes")


class Outcome:
    """Rows are lines rather than nodes, so that they stay in place when a loop grows.

    `shown_magic` is the `%%hndl` line to display. That of `cell` leaves out the flags that name variables.
    """

    def __init__(self, cell: str, shown_magic: str, registry: Registry, sizes: Mapping[str, int]) -> None:
        document = Document(cell, {})
        document.registry = registry  # that of a loaded model holds its checkpoints, even when the cell names none
        self.lines = [shown_magic, *document.lines[1:]]
        self.analysis = document.analysis
        self.shapes = {hint["line"]: hint["value"] for hint in hints(document)}
        survey = Survey.of(self.analysis, self.analysis.registry)
        self.diagnostics: list[Diagnostic] = [*self.analysis.diagnostics, *survey.problems]
        self.profile: Profile | None = None
        if not self.errors:
            try:
                self.profile = profile(self.analysis, sizes, survey=survey)
            except HNDLError as error:
                self.diagnostics += error.diagnostics
        by_line: dict[int, list[Cost]] = {}
        for node, cost in zip(self.analysis.nodes, self.profile.rows if self.profile else ()):
            by_line.setdefault(node.span.end_line if node.span else 1, []).append(cost)
        self.costs = {line: total(costs) for line, costs in by_line.items()}

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]

    def totals(self, start: Outcome) -> Iterator[tuple[str, str, str]]:
        """Each figure's title, value and change."""
        for name, (title, write) in _FIGURES.items():
            now, before = (getattr(outcome.profile, name, None) for outcome in (self, start))
            yield title, write(now), change(now, before)

    def text(self, start: Outcome) -> str:
        summary = ", ".join(
            f"{title} {value}{f' ({moved})' * bool(moved)}" for title, value, moved in self.totals(start)
        )
        return "\n\n".join(["\n".join(self.lines), *map(str, self.diagnostics), *([summary] if self.profile else [])])

    def html(self, start: Outcome) -> str:
        tiles = "".join(
            f'<div><span class="hndl-quiet">{title}</span> <b>{value}</b> {_badge(moved)}</div>'
            for title, value, moved in self.totals(start)
        )
        titles = "".join(f"<th>{_FIGURES[name][0]}</th><th></th>" for name in _COLUMNS)
        rows = "".join(self._row(number, start) for number in range(1, len(self.lines) + 1))
        problems = "".join(f'<pre class="hndl-{d.severity}">{escape(str(d))}</pre>' for d in self.diagnostics[:5])
        return (
            f'<div class="hndl-tiles">{tiles}</div>{problems}<div class="hndl-scroll"><table class="hndl-lines"><thead>'
            f'<tr><th></th><th class="hndl-left">Cell</th><th class="hndl-left">Output</th>{titles}</tr></thead>'
            f"<tbody>{rows}</tbody></table></div>"
        )

    def _row(self, number: int, start: Outcome) -> str:
        line, shape, old = self.lines[number - 1], self.shapes.get(number, ""), start.shapes.get(number, "")
        failed = any(diagnostic.line == number for diagnostic in self.errors)
        edited = start.lines[number - 1 : number] != [line]
        cells = [
            f'<td class="hndl-quiet">{"✕" if failed else number}</td>',
            f'<td class="hndl-left hndl-source{" hndl-moved" * edited}">{escape(shorten(line, 200))}</td>',
            f'<td class="hndl-left hndl-moved" title="was {escape(old)}">{escape(shape)}</td>'
            if old and shape != old
            else f'<td class="hndl-left">{escape(shape)}</td>',
        ]
        for name in _COLUMNS:
            now, before = (getattr(outcome.costs.get(number), name, 0) for outcome in (self, start))
            shown = now != 0
            cells.append(f"<td>{_FIGURES[name][1](now) * shown}</td><td>{_badge(change(now, before) * shown)}</td>")
        return f'<tr class="{"hndl-failed" * failed}">{"".join(cells)}</tr>'


def change(now: int | None, before: int | None) -> str:
    """`+12%`, `−50%` or `×4.0`, and nothing when there is no change or nothing to compare."""
    if not before or now is None or now == before:
        return ""
    if now >= 2 * before:
        return f"×{now / before:.1f}" if now < 100 * before else f"×{now / before:,.0f}"
    return ("+" if now > before else "−") + figures.share(abs(now - before), before)


def _badge(moved: str) -> str:
    return f'<span class="hndl-{"less" if moved[0] == "−" else "more"}">{escape(moved)}</span>' if moved else ""

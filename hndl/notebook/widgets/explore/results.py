"""Resolve and measure a cell, and sum its costs by line."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from ....editor.document import Document
from ....editor.hints import hints
from ....errors import Diagnostic, HNDLError
from ....registry import Registry
from ....torch.costs import Cost, Profile, Survey, measure_network, total


class CellResults:
    """The shapes, costs and diagnostics of one state of the cell.

    They are kept by line rather than by node, so that the table's rows stay in place when a loop grows.

    Args:
        cell: The cell to measure. Its `%%hndl` line has no flag that reads a variable.
        shown_magic: The whole `%%hndl` line, to display in place of that one.
        sizes: The sizes of the free axes at which costs are measured.
    """

    def __init__(self, cell: str, shown_magic: str, registry: Registry, sizes: Mapping[str, int]) -> None:
        document = Document(cell, vars(sys.modules["__main__"]))  # where its imports find other cells
        document.registry = registry  # that of a loaded model holds its checkpoints, even when the cell names none
        self.lines = [shown_magic, *document.lines[1:]]
        self.analysis = document.analysis
        self.shapes = {hint.line: hint.value for hint in hints(document)}

        survey = Survey.of(self.analysis, self.analysis.registry)
        self.diagnostics: list[Diagnostic] = [*self.analysis.diagnostics, *survey.problems]
        self.profile: Profile | None = None
        if not self.errors:
            try:
                self.profile = measure_network(self.analysis, sizes, survey=survey).profile
            except HNDLError as error:
                self.diagnostics += error.diagnostics
        self.costs = self._costs_by_line()

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]

    def _costs_by_line(self) -> dict[int, Cost]:
        if self.profile is None:
            return {}
        by_line: dict[int, list[Cost]] = {}
        for node, cost in zip(self.analysis.nodes, self.profile.rows):
            line = node.span.end_line if node.span else 1
            by_line.setdefault(line, []).append(cost)
        return {line: total(costs) for line, costs in by_line.items()}

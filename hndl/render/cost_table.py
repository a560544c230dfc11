"""Costs alone as a table of text, which is how a `Profile` prints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..description import Cost
from .columns import FIGURE_COLUMNS, figure_cells
from .text_table import aligned


def cost_table(costs: Iterable[Cost], sizes: Mapping[str, int]) -> str:
    lines = [("Name", *(column.title for column in FIGURE_COLUMNS))]
    lines += [(cost.id, *figure_cells(cost)) for cost in costs]
    written_sizes = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return f"{aligned(lines, text_columns=1)}\nat {written_sizes}"

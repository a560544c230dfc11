"""Costs alone as a table of text, which is how a `Profile` prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..description import Cost
from .columns import FIELD_COLUMNS, FIGURE_COLUMNS, field_cells, figure_cells, has_fields
from .text_table import aligned


def cost_table(costs: Sequence[Cost], sizes: Mapping[str, int]) -> str:
    lines = [("Name", *(column.title for column in FIGURE_COLUMNS))]
    lines += [(cost.id, *figure_cells(cost)) for cost in costs]
    if has_fields(costs):
        fields = [FIELD_COLUMNS, *(field_cells(cost.sees) for cost in costs)]
        lines = [(*line, *cells) for line, cells in zip(lines, fields)]
    written_sizes = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return f"{aligned(lines, text_columns=1)}\nat {written_sizes}"

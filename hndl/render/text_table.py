"""Align cells in columns, for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from ..text import display_width


def aligned(lines: Sequence[Sequence[str]], *, text_columns: int) -> str:
    """The first line is the headings, and gets a rule. The columns after the first `text_columns` are aligned right."""
    columns = []
    for index, cells in enumerate(zip(*lines)):
        pad = str.ljust if index < text_columns else str.rjust
        # A long table repeats most of its cells, so each is measured and padded once.
        widths = {cell: display_width(cell) for cell in set(cells)}
        column_width = max(widths.values())
        padded = {cell: pad(cell, len(cell) + column_width - width) for cell, width in widths.items()}
        heading, *body = map(padded.__getitem__, cells)
        columns.append([heading, "─" * column_width, *body])
    return "\n".join(map(str.rstrip, map("  ".join, zip(*columns))))

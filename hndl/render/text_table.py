"""Align cells in columns, for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from ..text import display_width


def aligned(lines: Sequence[Sequence[str]], *, text_columns: int) -> str:
    """The first line is the headings, and gets a rule. The columns after the first `text_columns` are aligned right."""
    columns = []
    for index, cells in enumerate(zip(*lines)):
        heading, *body = _padded(cells, str.ljust if index < text_columns else str.rjust)
        columns.append([heading, "─" * display_width(heading), *body])
    return "\n".join(map(str.rstrip, map("  ".join, zip(*columns))))


def _padded(cells: Sequence[str], pad: Callable[[str, int], str]) -> Iterable[str]:
    """The cells, each as wide as the widest."""
    if "".join(cells).isascii():
        return map(pad, cells, itertools.repeat(max(map(len, cells))))
    # A long table repeats most of its cells, so each is measured and padded once.
    widths = {cell: display_width(cell) for cell in set(cells)}
    widest = max(widths.values())
    padded = {cell: pad(cell, len(cell) + widest - width) for cell, width in widths.items()}
    return map(padded.__getitem__, cells)

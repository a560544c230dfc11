"""The table's columns. The text, the HTML and the viewer in the browser all take them from here.

To add a column of figures, give `Cost` a field and list it in `FIGURES` (description.py), measure it in
torch/costs.py, and add a line to `FIGURE_COLUMNS`.
"""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple

from ..description import FIGURES, Cost, figures_of
from . import numbers

TEXT_COLUMNS = ("Name", "Operation", "Arguments", "Output")
SOURCE_COLUMN = "Source"
"""It comes last, and only for a traced module."""


class Column(NamedTuple):
    title: str
    figure: str
    """The field of `Cost` that it shows."""
    format: Literal["exact", "rounded", "bytes", "training"]
    has_bar: bool = False
    drop_order: int = 0
    """When a narrow viewer leaves it out. 1 goes first, the arguments go at 4, and 0 always stays."""


FIGURE_COLUMNS = (
    Column("Parameters", "parameters", "exact", has_bar=True),
    Column("Trains", "trainable_parameters", "training", drop_order=3),
    Column("MACs", "macs", "rounded", has_bar=True, drop_order=5),
    Column("Weights", "parameter_bytes", "bytes", drop_order=1),
    Column("Activations", "activation_bytes", "bytes", drop_order=1),
)

TITLES = (*TEXT_COLUMNS, *(column.title for column in FIGURE_COLUMNS))

_WRITERS = {"exact": numbers.exact, "rounded": numbers.rounded, "bytes": numbers.size}


def figure_cells(cost: Cost) -> tuple[str, ...]:
    """A row's cells under `FIGURE_COLUMNS`."""
    return _cells(figures_of(cost))


@functools.lru_cache(maxsize=4096)
def _cells(figures: tuple[int | None, ...]) -> tuple[str, ...]:
    by_name = dict(zip(FIGURES, figures))
    return tuple(_cell(column, by_name[column.figure], by_name["parameters"]) for column in FIGURE_COLUMNS)


def _cell(column: Column, value: int | None, parameters: int | None) -> str:
    if column.format == "training":
        return numbers.training(parameters, value)
    if value == 0:  # left blank, so that the eye finds the rest
        return ""
    return _WRITERS[column.format](value)


def is_frozen(cost: Cost) -> bool:
    return bool(cost.parameters) and cost.trainable_parameters == 0

"""The table's columns. The text, the HTML and the viewer in the browser all take them from here.

To add a column of figures, give `Cost` a field and list it in `FIGURES` (description.py), measure it in
torch/costs.py, and add a line to `FIGURE_COLUMNS`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..description import FIGURES, Cost, ReceptiveField, figures_of
from . import numbers

TEXT_COLUMNS = ("Name", "Operation", "Arguments", "Output")
FIELD_COLUMNS = ("Receptive field", "Stride")
"""They follow the figures, and only for a network with spatial axes."""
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


def has_fields(costs: Iterable[Cost]) -> bool:
    """Whether some node sees a part of the input, so that `FIELD_COLUMNS` have something to tell."""
    for cost in costs:
        sees = cost.sees
        if sees and sees.size and max(sees.size) > 1 and not all(sees.is_whole):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def field_cells(sees: ReceptiveField | None) -> tuple[str, str]:
    """A row's cells under `FIELD_COLUMNS`."""
    if sees is None:
        return "", ""
    if sees.size is None:
        return "?", "?"
    sizes = ["all" if is_whole else str(size) for size, is_whole in zip(sees.size, sees.is_whole)]
    strides = ["-" if stride is None else f"{round(stride, 3):.10g}" for stride in sees.stride or ()]
    return _for_each_axis(sizes), _for_each_axis(strides)


def _for_each_axis(texts: list[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else "×".join(texts)


def is_frozen(cost: Cost) -> bool:
    return bool(cost.parameters) and cost.trainable_parameters == 0

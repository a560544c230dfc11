"""Numbers as the table writes them. What could not be measured is `?`."""

from __future__ import annotations

import functools

from ..torch.costs import Cost


def exact(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _scaled(number: int | None, base: int, units: tuple[str, ...]) -> str:
    if number is None:
        return "?"
    value, step = float(number), 0
    while value >= 999.5 and step < len(units) - 1:
        value, step = value / base, step + 1
    digits = f"{value:,.0f}" if step == 0 or value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"
    return f"{digits} {units[step]}".rstrip()


def rounded(number: int | None) -> str:
    return _scaled(number, 1000, ("", "k", "M", "G", "T", "P"))


def size(number: int | None) -> str:
    return _scaled(number, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def share(part: int, whole: int) -> str:
    """A percentage that reads 0% or 100% only when it is exactly that."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.01%" if percent < 0.01 else ">99%" if percent > 99 else f"{percent:.2g}%"


def training(cost: Cost) -> str:
    if not cost.parameters or cost.trainable_parameters is None:
        return ""
    if cost.trainable_parameters in (0, cost.parameters):
        return "yes" if cost.trainable_parameters else "frozen"
    return share(cost.trainable_parameters, cost.parameters)


COLUMNS = ("Parameters", "Trains", "MACs", "Weights", "Activations")


def cells(cost: Cost) -> tuple[str, ...]:
    """A row's figures under `COLUMNS`. A zero is left blank, so that the eye finds the rest."""
    return _cells(cost.parameters, cost.trainable_parameters, cost.macs, cost.parameter_bytes, cost.activation_bytes)


@functools.lru_cache(maxsize=1024)
def _cells(*numbers: int | None) -> tuple[str, ...]:
    cost = Cost("", *numbers)
    figures = (cost.parameters, None, cost.macs, cost.parameter_bytes, cost.activation_bytes)
    texts = (
        exact(cost.parameters),
        training(cost),
        rounded(cost.macs),
        size(cost.parameter_bytes),
        size(cost.activation_bytes),
    )
    return tuple("" if figure == 0 else text for figure, text in zip(figures, texts))

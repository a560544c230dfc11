"""`compare`, and the `Comparison` that it gives."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...errors import HNDLError
from ...plan.network import Printer
from ...render import numbers as written
from ...render.chart import figure_text
from ...render.comparison import Compared, Figure, comparison_html, comparison_text
from ...render.naming import file_name
from ...render.runs import VALIDATION, Learning, best_point, direction, have_one_loss, is_share, points_of
from ...torch import Run
from ...values import brief
from .contenders import Contender, contender_of
from .differences import differences
from .latency import latencies


def compare(*items: object, batch_size: int = 1, latency: bool = False, **named: object) -> Comparison:
    """Put networks side by side: their costs, the layers that differ, and the curves of those that were trained.

    >>> from hndl import resolve
    >>> result = compare(small=resolve("linear(2)", ("B", 4)), large=resolve("linear(8)", ("B", 4)))
    >>> result.figures["parameters"], result.best["parameters"]
    ({'small': 10, 'large': 40}, 'small')

    Args:
        items: Plans, models, traces or runs. Each is called after the variable that holds it.
        batch_size: The batch at which MACs, memory and latency are given.
        latency: Whether to time a forward pass of each, on its own device. A plan is built for that.
        named: More of the same, with the names to show.
    """
    if isinstance(batch_size, bool) or not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise HNDLError(
            "E_ARGUMENT", f"batch_size cannot be {brief(batch_size)}", help="it is a whole number, 1 or more"
        )
    by_name = _with_names(items, named)
    if not by_name:
        raise HNDLError("E_ARGUMENT", "there is nothing to compare", help="pass plans, models, traces or runs")
    contenders = {name: contender_of(item, name) for name, item in by_name.items()}
    return Comparison(contenders, int(batch_size), latency)


class Comparison:
    """A notebook shows it as a table with curves, and `print` as text.

    Attributes:
        figures: By figure, such as `"parameters"` or `"validation_accuracy"`: its value for each name, or `None`.
            A figure from a run is that of its best epoch.
        best: By figure, the name with the best value, where they differ.
        differences: For each name after the first, the changes that lead from the first network to it.
    """

    def __init__(self, contenders: Mapping[str, Contender], batch_size: int, latency: bool) -> None:
        names = list(contenders)
        first, *others = all_of_them = list(contenders.values())
        learnings = [each.learning for each in all_of_them]
        rows = dict(_costs(all_of_them, batch_size))
        if latency:
            rows["latency"] = Figure("Latency", latencies(all_of_them, batch_size), written.duration)
        rows.update(_results(learnings))

        self.figures = {key: dict(zip(names, row.values)) for key, row in rows.items()}
        self.best = {key: names[row.best().index(True)] for key, row in rows.items() if any(row.best())}
        self.differences = {name: differences(first, other) for name, other in zip(names[1:], others)}
        legend = _legend(all_of_them, batch_size, latency)
        self._compared = Compared(names, list(rows.values()), list(self.differences.values()), learnings, legend)

    def __repr__(self) -> str:
        return comparison_text(self._compared)

    def _repr_pretty_(self, printer: Printer, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        return {"text/plain": repr(self), "text/html": comparison_html(self._compared)}


def _with_names(items: Sequence[object], named: Mapping[str, object]) -> dict[str, object]:
    found: dict[str, object] = {}
    for position, item in enumerate(items, 1):
        name = file_name("", item) or (file_name("", item.model) if isinstance(item, Run) else "")
        found[name if name and name not in found and name not in named else f"#{position}"] = item
    return found | dict(named)


def _costs(contenders: Sequence[Contender], batch_size: int) -> Iterator[tuple[str, Figure]]:
    profiles = [each.costs(batch_size) for each in contenders]

    def values(name: str) -> list[int | None]:
        return [None if profile is None else getattr(profile, name) for profile in profiles]

    yield "parameters", Figure("Parameters", values("parameters"), written.exact)
    if values("trainable_parameters") != values("parameters"):
        yield "trainable_parameters", Figure("Trainable", values("trainable_parameters"), written.exact, direction=0)
    yield "macs", Figure("MACs", values("macs"), written.rounded)
    for key, optimizer in (("inference_memory", None), ("training_memory", "adam")):
        peaks = [each.peak_memory(batch_size, optimizer) for each in contenders]
        yield key, Figure(key.replace("_", " ").capitalize(), peaks, written.size)


def _results(learnings: Sequence[Learning | None]) -> Iterator[tuple[str, Figure]]:
    if not any(learnings):
        return
    yield "epochs", Figure("Epochs", [each.epochs if each else None for each in learnings], written.exact, direction=0)
    yield (
        "seconds",
        Figure("Training time", [each.seconds if each else None for each in learnings], written.duration, direction=0),
    )
    keys = dict.fromkeys(key for each in learnings if each for key in each.history)
    for key in sorted(keys, key=lambda key: key.startswith(VALIDATION)):
        values = [_result(key, each.history.get(key, ())) if each else None for each in learnings]
        title = f"{'Best' if direction(key) else 'Last'} {key.replace('_', ' ')}"
        is_comparable = key.removeprefix(VALIDATION) != "loss" or have_one_loss(learnings)
        write = functools.partial(figure_text, is_share=is_share(key))
        yield key, Figure(title, values, write, direction(key) if is_comparable else 0)


def _result(key: str, values: Sequence[float]) -> float | None:
    points = points_of(values)
    return (best_point(key, points) or points[-1])[1] if points else None


def _legend(contenders: Sequence[Contender], batch_size: int, latency: bool) -> str:
    sizes = dict.fromkeys(f"{name}={size:,}" for each in contenders for name, size in each.sizes(batch_size).items())
    figures = "MACs, memory and latency" if latency else "MACs and memory"
    legend = f"{figures} are for {', '.join(sizes) or 'the given inputs'}. Memory is estimated, with Adam for training."
    return (
        legend if have_one_loss(each.learning for each in contenders) else f"{legend} The runs have different losses."
    )

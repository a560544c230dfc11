"""A training run as text and as HTML, with its curves."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..text import count
from . import numbers
from .chart import Chart, Point, Series, chart_html, figure_text
from .colours import COLOURS
from .html import text, wrap

VALIDATION = "validation_"
_TRAINING_COLOUR = COLOURS["blue"]
_VALIDATION_COLOUR = COLOURS["orange"]
_LOWER_IS_BETTER = {"loss", "error", "entropy", "nll", "mse", "rmse", "mae", "l1", "huber", "perplexity"}
_HIGHER_IS_BETTER = {"accuracy", "f1", "auc", "auroc", "iou", "dice", "precision", "recall", "r2", "psnr"}


@dataclass(frozen=True, kw_only=True)
class Learning:
    """All that is shown of a run."""

    history: Mapping[str, Sequence[float]]
    steps: Sequence[Point]
    seconds: float
    state: str = ""
    """`running`, `interrupted`, `stopped`, or nothing for a run that ended as planned."""
    position: float = 0.0
    """While it runs, how many epochs it has done."""
    planned: int = 0
    notes: Sequence[str] = ()
    loss_name: str = ""

    @property
    def epochs(self) -> int:
        return len(self.history.get("loss", ()))

    @property
    def last_epoch(self) -> int:
        """Where its charts end."""
        return max(self.planned, self.epochs, math.ceil(self.steps[-1][0]) if self.steps else 1)


def have_one_loss(learnings: Iterable[Learning | None]) -> bool:
    return len({each.loss_name for each in learnings if each}) < 2


def quantities(history: Mapping[str, Sequence[float]]) -> list[str]:
    """The loss and each metric, whichever data they were measured on."""
    return list(dict.fromkeys(["loss", *(name.removeprefix(VALIDATION) for name in history)]))


def is_share(name: str) -> bool:
    return name.endswith("accuracy")


def direction(name: str) -> int:
    """1 if more is better, -1 if less is, and 0 if its name does not say."""
    words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    known = [word for word in words if word in _LOWER_IS_BETTER | _HIGHER_IS_BETTER]
    if not known:
        return 0
    return 1 if known[-1] in _HIGHER_IS_BETTER else -1


def points_of(values: Sequence[float]) -> list[Point]:
    return [(epoch, value) for epoch, value in enumerate(values, 1) if math.isfinite(value)]


def best_point(name: str, points: Sequence[Point]) -> Point | None:
    sign = direction(name)
    return max(points, key=lambda point: sign * point[1]) if sign and points else None


def latest_figures(history: Mapping[str, Sequence[float]]) -> str:
    return ", ".join(f"{name} {value}" for name, value in _latest(history))


def _latest(history: Mapping[str, Sequence[float]]) -> Iterator[tuple[str, str]]:
    for name, values in history.items():
        if math.isfinite(values[-1]):
            yield name.replace("_", " "), figure_text(values[-1], is_share(name))


def _summary(learning: Learning) -> str:
    time = numbers.duration(learning.seconds)
    if learning.state == "running":
        epoch = f"Epoch {min(learning.epochs + 1, learning.planned):,} of {learning.planned:,}"
        return f"{epoch}, after {time}" if learning.steps else epoch
    if learning.state:
        return f"{learning.state.title()} in epoch {learning.epochs + 1:,}, after {time}"
    return f"{count(learning.epochs, 'epoch')} in {time}"


def run_text(learning: Learning) -> str:
    heading = ": ".join(filter(None, [_summary(learning), latest_figures(learning.history)]))
    return "\n".join([heading, *learning.notes])


def run_html(learning: Learning) -> str:
    if learning.state == "stopped" and not learning.steps:
        return ""  # the error below says all that there is to say
    facts = " ".join(f"<span>{text(name)} <b>{value}</b></span>" for name, value in _latest(learning.history))
    parts = [f'<div class="hndl-header"><b>{_summary(learning)}</b> <div class="hndl-facts">{facts}</div></div>']
    if learning.state == "running":
        done = f"{learning.position / learning.planned:.1%}"
        parts.append(f'<div class="hndl-progress"><div style="width:{done}"></div></div>')
    charts = (chart_html(_chart(name, learning)) for name in quantities(learning.history))
    parts.append(f'<div class="hndl-body">{"".join(charts)}</div>')
    keys = [swatch(_TRAINING_COLOUR, "training, with single steps faint")]
    if f"{VALIDATION}loss" in learning.history:
        keys.append(swatch(_VALIDATION_COLOUR, "validation"))
    parts.append(f'<div class="hndl-legend">{" ".join(keys)}</div>')
    parts += [f'<div class="hndl-remark">{text(note)}</div>' for note in learning.notes]
    return wrap(f'<div class="hndl-run">{"".join(parts)}</div>', RULES)


def swatch(colour: str, label: str) -> str:
    return f'<span class="hndl-key"><b style="color:{colour}">●</b> {text(label)}</span>'


def _chart(name: str, learning: Learning) -> Chart:
    validation = points_of(learning.history.get(VALIDATION + name, ()))
    series = [
        Series(learning.steps if name == "loss" else (), _TRAINING_COLOUR, is_faint=True),
        Series(points_of(learning.history.get(name, ())), _TRAINING_COLOUR),
        Series(validation, _VALIDATION_COLOUR),
    ]
    return Chart(name.replace("_", " "), series, learning.last_epoch, best_point(name, validation), is_share(name))


# These are not in style.css, of which every network's output holds a copy.
RULES = (
    ".hndl .hndl-progress{height:4px;max-width:784px;margin:0 0 10px;border-radius:2px;background:var(--rule)}"
    ".hndl .hndl-progress>div{height:100%;border-radius:2px;background:#3b82f6}"
    ".hndl .hndl-key{margin-right:12px;white-space:nowrap}"
)

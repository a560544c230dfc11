"""`probe`: what a real batch does inside a model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import traitlets

from ...errors import HNDLError, did_you_mean
from ...torch import Model
from ...torch.findings import Finding, findings
from ...torch.readings import Reading, take_readings
from ...torch.wrappers import inside_wrappers
from . import plots
from .base import Panel, script, styles


def probe(model: Model, batch: Any, loss: Callable[[Any], Any] | None = None) -> Probe:
    """Run a batch through a copy of the model, in the model's present mode, and show each node's values.

    >>> import torch
    >>> from hndl.torch import network
    >>> model = network('linear(8, init={"weight": 0, "bias": -1}); relu(name="act")', ("B", 4))
    >>> result = probe(model, torch.ones(16, 4))
    >>> result["act"].zeros, result.findings[0].kind
    (1.0, 'dead')

    `batch` is a tensor, or a tuple or a mapping of them for several inputs. `loss` takes the model's output and gives
    one number, whose gradients are then shown too.
    """
    if not isinstance(model := inside_wrappers(model), Model):
        remedy = "name the cell, as in %%hndl model, or call hndl.torch.build(plan)"
        raise HNDLError("E_ARGUMENT", f"probe takes a built HNDL model, not a {type(model).__name__}", help=remedy)
    if loss is not None and not (callable(loss) and _takes_one(loss)):
        remedy = "write loss=lambda out: F.cross_entropy(out, labels)"
        raise HNDLError("E_ARGUMENT", "loss must be a function of the model's output alone", help=remedy)
    if model.device.type == "meta":
        raise HNDLError("E_RUNTIME", "a model on the meta device has no values", help='build it with device="auto"')
    readings, value = take_readings(model, batch, loss)
    mode = f"{'training' if model.training else 'eval'} mode on {model.device}"
    return Probe(readings, findings(model, readings, value), value, mode)


def _takes_one(function: Any) -> bool:
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None)
    except TypeError:
        return False
    except ValueError:  # PyTorch's built-in functions have no signature
        pass
    return True


class Probe(Panel):
    """`readings` in order, or one by id as `result["name"]`; `findings`; and the value of the `loss`."""

    _esm, _css = script("probe"), styles("probe")
    _table = traitlets.Unicode().tag(sync=True)
    _closeup = traitlets.Dict().tag(sync=True)

    selected = traitlets.Any(help="The id of the reading whose histogram is shown large, or None.")

    def __init__(self, readings: list[Reading], found: list[Finding], loss: float | None, mode: str) -> None:
        self.readings, self.findings, self.loss, self._mode = tuple(readings), tuple(found), loss, mode
        super().__init__(_table=self._summary() + plots.table(self.readings, self.findings))
        self.selected = next((finding.at for finding in found if finding.at), None)

    def __getitem__(self, name: str) -> Reading:
        by_id = {reading.id: reading for reading in self.readings}
        if name not in by_id:
            raise HNDLError("E_NAME", f"there is no reading {name!r}", help=did_you_mean(str(name), by_id, "readings"))
        return by_id[name]

    def __iter__(self) -> Iterator[Reading]:
        return iter(self.readings)

    def __str__(self) -> str:
        said = [f"{finding.message}: {finding.help}." for finding in self.findings]
        return "\n".join([self._heading(), *said, plots.text(self.readings)])

    @traitlets.validate("selected")
    def _check_selected(self, proposal: Any) -> Any:
        return None if proposal["value"] is None else self[proposal["value"]].id

    @traitlets.observe("selected")
    def _show_selected(self, change: Any) -> None:
        self._closeup = {"id": self.selected, "html": plots.closeup(self[self.selected]) if self.selected else ""}
        self._repaint()

    def _receive(self, message: dict[str, Any], buffers: list[Any]) -> None:
        self.selected = message["selected"]

    def _heading(self) -> str:
        size = self.readings[0].shape[0]
        return f"A batch of {size:,}, in {self._mode}." + ("" if self.loss is None else f" Loss {self.loss:.4g}.")

    def _summary(self) -> str:
        checked = "NaN, infinity or dead layer" if self.loss is None else "NaN, dead layer or vanishing gradient"
        boxes = (
            f'<p class="hndl-{"error" if finding.kind in ("nan", "infinity") else "warning"}">'
            f"<b>{escape(finding.message)}.</b> {escape(finding.help[0].upper() + finding.help[1:])}.</p>"
            for finding in self.findings
        )
        return f"<p>{escape(self._heading())} {'' if self.findings else f'No {checked}.'}</p>{''.join(boxes)}"

    def _html(self) -> str:
        return self._table + self._closeup.get("html", "")

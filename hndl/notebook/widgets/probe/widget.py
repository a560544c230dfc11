"""`probe`: what a real batch does inside a model, and what would keep the model from training."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

import traitlets
from torch import nn

from ....errors import HNDLError
from ....text import did_you_mean
from ....torch import Model
from ....torch.probe import Coverage, Loss, Subject, diagnose, record, scope_of, traced_subject
from ....torch.probe.findings import Finding
from ....torch.probe.statistics import Reading
from ....torch.wrappers import inside_wrappers
from ..common.assets import script, styles
from ..common.panel import Json, Panel
from . import plots


def probe(model: nn.Module, batch: object, loss: Loss | None = None) -> Probe:
    """Run a batch through a copy of the model, show each node's values, and name the faults that they reveal.

    >>> import torch
    >>> from hndl.torch import network
    >>> model = network('linear(8, init={"weight": 0, "bias": -1}); relu(name="act")', ("B", 4))
    >>> result = probe(model, torch.randn(16, 4))
    >>> result["act"].zeros, result.findings[0].kind
    (1.0, 'dead')

    Args:
        model: A built HNDL model, or any other module. It runs in its present mode, and is left as it was.
        batch: A tensor, or a tuple or a mapping of them for several inputs.
        loss: Takes the model's output and gives one number. With it, the loss and the gradients are checked too.
    """
    model = inside_wrappers(model)
    if not isinstance(model, nn.Module):
        remedy = "pass your module; for a config, name the cell, as in %%hndl model, or call hndl.torch.build(plan)"
        raise HNDLError("E_ARGUMENT", f"probe takes an nn.Module, not a {type(model).__name__}", help=remedy)
    if loss is not None and not (callable(loss) and _takes_one(loss)):
        remedy = "write loss=lambda out: F.cross_entropy(out, labels)"
        raise HNDLError("E_ARGUMENT", "loss must be a function of the model's output alone", help=remedy)
    subject, batch = _subject(model, batch)
    recording = record(subject, batch, loss)
    mode = f"{'training' if model.training else 'eval'} mode on {subject.device}"
    return Probe(list(recording.readings.values()), diagnose(recording), recording.loss, mode, scope_of(recording))


def _subject(model: nn.Module, batch: object) -> tuple[Subject, object]:
    message = "a model on the meta device has no values"
    if isinstance(model, Model):
        if model.device.type == "meta":
            raise HNDLError("E_RUNTIME", message, help='build it with device="auto"')
        return Subject.of(model), batch
    if any(parameter.is_meta for parameter in model.parameters()):
        raise HNDLError("E_RUNTIME", message, help="make the module on the CPU or a GPU")
    return traced_subject(model, batch)


def _takes_one(function: Loss) -> bool:
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None)
    except TypeError:
        return False
    except ValueError:  # PyTorch's built-in functions have no signature
        pass
    return True


class Probe(Panel):
    """`readings` in order, or one by id as `result["name"]`; `findings`; and the value of the `loss`."""

    _esm = script("probe")
    _css = styles("probe")
    _table = traitlets.Unicode().tag(sync=True)
    _closeup = traitlets.Dict().tag(sync=True)

    selected = traitlets.Any(help="The id of the reading whose histogram is shown large, or None.")

    def __init__(
        self,
        readings: list[Reading],
        found: list[Finding],
        loss: float | None,
        mode: str,
        scope: Coverage | None = None,
    ) -> None:
        self.readings = tuple(readings)
        self.findings = tuple(found)
        self.loss = loss
        self._mode = mode
        self._scope = scope or Coverage({}, [])
        summary = plots.summary(self._heading(), self.findings, self._scope)
        super().__init__(_table=summary + plots.table(self.readings, self.findings))
        self.selected = next((finding.at for finding in found if finding.at), None)

    def __getitem__(self, name: str) -> Reading:
        by_id = {reading.id: reading for reading in self.readings}
        if name not in by_id:
            raise HNDLError("E_NAME", f"there is no reading {name!r}", help=did_you_mean(str(name), by_id, "readings"))
        return by_id[name]

    def __iter__(self) -> Iterator[Reading]:
        return iter(self.readings)

    def __str__(self) -> str:
        return f"{plots.summary_text(self._heading(), self.findings, self._scope)}\n{plots.text(self.readings)}"

    @traitlets.validate("selected")
    def _check_selected(self, proposal: traitlets.Bunch) -> str | None:
        return None if proposal["value"] is None else self[proposal["value"]].id

    @traitlets.observe("selected")
    def _show_selected(self, change: traitlets.Bunch) -> None:
        markup = plots.closeup(self[self.selected]) if self.selected else ""
        self._closeup = {"id": self.selected, "html": markup}
        self._repaint()

    def _receive(self, message: Json, buffers: list[memoryview]) -> None:
        self.selected = message["selected"]

    def _heading(self) -> str:
        heading = f"A batch of {self.readings[0].shape[0]:,}, in {self._mode}."
        return heading if self.loss is None else f"{heading} Loss {self.loss:.4g}."

    def _html(self) -> str:
        return self._table + self._closeup.get("html", "")

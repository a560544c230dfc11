"""What `fit` gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...plan.network import Printer
from ...render.runs import Learning, run_html, run_text
from ..example_inputs import ExampleInputs


@dataclass(eq=False, repr=False)
class Run:
    """A model's training so far. A notebook shows it as its curves."""

    model: nn.Module
    """The module that was passed to `fit`, and not a copy."""
    optimizer: torch.optim.Optimizer
    history: dict[str, list[float]] = field(default_factory=dict)
    """For `"loss"`, each metric, and each of those after `"validation_"`: one value for each finished epoch."""
    seconds: float = 0.0
    interrupted: bool = False
    notes: tuple[str, ...] = ()
    """What else there is to know, such as whether a frozen trunk ran only once."""
    _steps: list[tuple[float, float]] = field(default_factory=list)
    """The loss of each step, after its place in epochs."""
    _examples: ExampleInputs | None = None
    """The shapes of a batch, from which `compare` traces the model."""
    _loss_name: str = ""
    _shown_in_cell: int | None = None

    @property
    def epochs(self) -> int:
        """How many were finished."""
        return len(self.history.get("loss", ()))

    def __repr__(self) -> str:
        return run_text(learning_of(self))

    def _repr_pretty_(self, printer: Printer, cycle: bool) -> None:
        printer.text(repr(self))

    def _ipython_display_(self) -> None:
        from IPython import get_ipython
        from IPython.display import display

        # A cell that ends in `fit(...)` has shown its run already.
        if self._shown_in_cell != get_ipython().execution_count:
            display(bundle_of(learning_of(self)), raw=True)
        self._shown_in_cell = None


def learning_of(run: Run) -> Learning:
    """What the displays draw of a run."""
    state = "interrupted" if run.interrupted else ""
    return Learning(
        history=run.history,
        steps=run._steps,
        seconds=run.seconds,
        state=state,
        notes=run.notes,
        loss_name=run._loss_name,
    )


def bundle_of(learning: Learning) -> dict[str, Any]:
    return {"text/plain": run_text(learning), "text/html": run_html(learning)}

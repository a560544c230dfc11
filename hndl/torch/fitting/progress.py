"""Show a run while it grows: live curves in a notebook, and a progress bar in a terminal."""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from typing import Any

from ...render.runs import latest_figures
from .run import Run, bundle_of, learning_of

_SECONDS_BETWEEN_DRAWINGS = 0.5


class Progress:
    """This one shows nothing."""

    def __init__(self, run: Run, last_epoch: int) -> None:
        self.run = run
        self.last_epoch = last_epoch

    def step(self, position: float, loss: float) -> None:
        """`position` is in epochs."""

    def close(self, state: str = "") -> None:
        """`state` says why the run ended early."""


class _Curves(Progress):
    """One output that is replaced again and again. Its last form is the one that the notebook saves."""

    def __init__(self, run: Run, last_epoch: int, shell: Any) -> None:
        from IPython.display import display

        super().__init__(run, last_epoch)
        self._drawn_at = time.monotonic()
        self._handle = display(self._bundle(run.epochs), raw=True, display_id=True)
        run._shown_in_cell = shell.execution_count

    def _bundle(self, position: float) -> dict[str, Any]:
        return bundle_of(replace(learning_of(self.run), state="running", position=position, planned=self.last_epoch))

    def step(self, position: float, loss: float) -> None:
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self._handle.update(self._bundle(position), raw=True)
            self._drawn_at = time.monotonic()

    def close(self, state: str = "") -> None:
        self._handle.update(bundle_of(replace(learning_of(self.run), state=state)), raw=True)


class _Bar(Progress):
    def __init__(self, run: Run, last_epoch: int) -> None:
        from tqdm import tqdm

        super().__init__(run, last_epoch)
        self._bar = tqdm(
            initial=run.epochs,
            total=last_epoch,
            bar_format="{percentage:3.0f}%|{bar:16}| epoch {n:.1f}/{total} [{elapsed}<{remaining}]{postfix}",
            mininterval=0.1 if sys.stderr.isatty() else 10,  # a log file keeps every drawing
            miniters=0,
        )

    def step(self, position: float, loss: float) -> None:
        figures = latest_figures(self.run.history) or f"loss {loss:.3g}"
        self._bar.set_postfix_str(figures, refresh=False)
        self._bar.update(position - self._bar.n)

    def close(self, state: str = "") -> None:
        self._bar.n = self._bar.n if state else self.last_epoch
        self._bar.set_postfix_str(", ".join(filter(None, [latest_figures(self.run.history), state])), refresh=False)
        self._bar.close()


def progress_for(run: Run, last_epoch: int, is_wanted: bool) -> Progress:
    if not is_wanted:
        return Progress(run, last_epoch)
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return _Curves(run, last_epoch, shell) if hasattr(shell, "kernel") else _Bar(run, last_epoch)

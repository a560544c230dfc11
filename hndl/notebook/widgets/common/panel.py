"""The base class of the widgets: how long one lives in a notebook, and what is saved in its place."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import DisplayHandle, display

Json: TypeAlias = "dict[str, Any]"
"""A message or a piece of state, as it travels between the kernel and the page."""

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_MOST_SNAPSHOT_OUTPUTS = 4
"""A widget may be displayed many times. Each of its outputs costs a message at every change, so only the last do."""


@dataclass
class _CellRun:
    """One execution of a cell, and the widgets that it made."""

    request_id: str
    widgets: list[Panel] = field(default_factory=list)


_latest_runs: dict[str, _CellRun] = {}
"""By cell id, or by the cell's code where the front end sends no ids."""


class Panel(anywidget.AnyWidget):
    """A widget that closes those of its cell's previous run, and leaves a static snapshot of itself in the notebook.

    A reopened notebook shows an error in a widget's place, whatever else that output holds. So the snapshot is a second
    output, and `base.css` shows whichever of the two works.

    A subclass implements `_receive` and `_html`, and calls `_repaint` after each change.
    """

    _snapshot_outputs: tuple[DisplayHandle, ...] = ()

    _own_id = traitlets.Unicode().tag(sync=True)
    """The model's id, which anywidget does not give to a widget's script."""

    _snapshot = traitlets.Dict().tag(sync=True)
    """The latest snapshot, which the page needs after a reload and after the kernel has stopped. See `life.js`."""

    _answer = traitlets.Dict().tag(sync=True)
    """Tells `queue.js` which of its messages was handled last, and whether it was refused."""

    def __init__(self, **traits: object) -> None:
        model_id = uuid.uuid4().hex
        super().__init__(model_id=model_id, _own_id=model_id, **traits)
        self.on_msg(lambda _, message, buffers: self._receive(message, buffers))
        self._replace_previous_run()

    def _replace_previous_run(self) -> None:
        """Close the widgets that the running cell made last time. ipywidgets would keep them and their models alive."""
        shell = get_ipython()
        request = shell.get_parent() if hasattr(shell, "get_parent") else None
        if not request:
            return
        cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
        if not cell:
            return

        request_id = request["header"]["msg_id"]
        run = _latest_runs.setdefault(cell, _CellRun(request_id))
        if run.request_id != request_id:
            run.request_id = request_id
            while run.widgets:
                run.widgets.pop().close()
        run.widgets.append(self)

    def _receive(self, message: Json, buffers: list[memoryview]) -> None:
        """Handle a message from the page."""
        raise NotImplementedError

    def _html(self) -> str:
        """The widget's state as HTML that needs no script."""
        raise NotImplementedError

    def _acknowledge(self, message: Json, refused: bool = False) -> None:
        """Let the page send its next message. Publish all that this one changed first."""
        self._answer = {"token": message.get("token"), "refused": refused}

    def _picture(self, alone: bool = False) -> dict[str, str]:
        """The snapshot as a MIME bundle. Unless it is displayed `alone`, it is hidden while the live widget works."""
        sheet = " ".join(str(self._css).split())
        classes = "hndl-widget" if alone else "hndl-widget hndl-saved"
        advice = '<p class="hndl-quiet hndl-advice">Run the cell for the controls.</p>'
        markup = f'<style>{sheet}</style><div class="{classes}">{self._html()}{advice}</div>'
        return {"text/plain": str(self), "text/html": markup}

    def _repaint(self) -> None:
        """Bring the snapshot up to date, in the notebook's outputs and in the page."""
        if self.comm is None:
            return
        picture = self._picture()
        for output in self._snapshot_outputs:
            output.update(picture, raw=True)
        self._snapshot = {"picture": picture, "cell": getattr(self, "cell", "")}

    def _ipython_display_(self) -> None:
        in_kernel = getattr(get_ipython(), "kernel", None)
        if self.comm is None or not in_kernel:
            display(self._picture(alone=True), raw=True)
            return

        self._repaint()
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        display({_WIDGET_VIEW: view, "text/html": "", "text/plain": ""}, raw=True)
        output = display(self._snapshot["picture"], raw=True, display_id=True)
        self._snapshot_outputs = (*self._snapshot_outputs, output)[-_MOST_SNAPSHOT_OUTPUTS:]

    def close(self) -> None:
        """End the widget. Its state can still be read."""
        if self.comm is not None:
            self.layout.close()  # a widget of its own, which ipywidgets leaves open
        self._snapshot_outputs = ()
        super().close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

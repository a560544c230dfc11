"""What the widgets share: their life in a notebook, and what is saved in their place."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import anywidget
from IPython import get_ipython
from IPython.display import DisplayHandle, display

_FOLDER = Path(__file__).parent
_by_cell: dict[str, tuple[str, list[Panel]]] = {}
"""The latest run of each cell that made widgets, and those widgets."""


def script(name: str) -> str:
    """A widget's module. It is sent as one text, so `base.js` is put before it and needs no import."""
    return "\n".join((_FOLDER / file).read_text(encoding="utf-8") for file in ("base.js", f"{name}.js"))


def styles(name: str) -> str:
    return "\n".join((_FOLDER / file).read_text(encoding="utf-8") for file in ("base.css", f"{name}.css"))


class Panel(anywidget.AnyWidget):
    """A widget that replaces those of its cell's previous run, and leaves a picture of its state in the notebook.

    A reopened notebook shows an error in a widget's place, whatever else its output holds. So the picture is a second
    output, and `base.css` shows whichever of the two works.
    """

    _pictures: tuple[DisplayHandle, ...] = ()

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.on_msg(lambda _, message, buffers: self._receive(message, buffers))
        request: dict[str, Any] = getattr(get_ipython(), "get_parent", dict)() or {}
        if cell := request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code"):
            run, (last_run, made) = request["header"]["msg_id"], _by_cell.get(cell, ("", []))
            if last_run != run:
                while made:
                    made.pop().close()
            _by_cell[cell] = (run, [*made, self])

    def _receive(self, message: dict[str, Any], buffers: list[Any]) -> None:
        """Handle what the page sends."""
        raise NotImplementedError

    def _html(self) -> str:
        """The state as markup that needs no script."""
        raise NotImplementedError

    def _picture(self, alone: bool = False) -> dict[str, str]:
        sheet = " ".join(str(self._css).split())
        markup = f'<style>{sheet}</style><div class="hndl-widget{"" if alone else " hndl-saved"}">{self._html()}</div>'
        return {"text/plain": str(self), "text/html": markup}

    def _repaint(self) -> None:
        """Bring the saved pictures up to date."""
        for handle in self._pictures:
            handle.update(self._picture(), raw=True)

    def _ipython_display_(self) -> None:
        if self.comm is not None and getattr(get_ipython(), "kernel", None):
            view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
            display({"application/vnd.jupyter.widget-view+json": view, "text/html": "", "text/plain": ""}, raw=True)
            self._pictures = (*self._pictures[-3:], display(self._picture(), raw=True, display_id=True))
        else:
            display(self._picture(alone=True), raw=True)

    def close(self) -> None:
        """End the widget. Its state can still be read."""
        if self.comm is not None:
            self.layout.close()
        self._pictures = ()
        super().close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

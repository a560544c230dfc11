"""What the widgets share: their life in a notebook, and what is saved in their place."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import DisplayHandle, display

_COMMON = Path(__file__).parent
_by_cell: dict[str, tuple[str, list[Panel]]] = {}
"""The latest run of each cell that made widgets, and those widgets."""


def script(name: str) -> str:
    """A widget's module: the shared scripts, its `NAME-*.js` parts, and `NAME.js`.

    It is sent as one text, so no file needs an import. What `NAME.js` exports is wrapped by `life.js`.
    """
    main = _COMMON.parent / name / "widget.js"
    parts = sorted(set(main.parent.glob("*.js")) - {main})
    shared = [_read(path) for path in (*sorted(_COMMON.glob("*.js")), *parts)]
    own = _read(main).replace("export default ", "const ownWidget = ")
    return "\n".join([*shared, own, "export default withLifeCycle(ownWidget);"])


def styles(name: str) -> str:
    return "\n".join(_read(path) for path in (_COMMON / "base.css", _COMMON.parent / name / "widget.css"))


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


class Panel(anywidget.AnyWidget):
    """A widget that replaces those of its cell's previous run, and leaves a picture of its state in the notebook.

    A reopened notebook shows an error in a widget's place, whatever else its output holds. So the picture is a second
    output, and `base.css` shows whichever of the two works.
    """

    _pictures: tuple[DisplayHandle, ...] = ()
    _own_id = traitlets.Unicode().tag(sync=True)
    """The model's id, which anywidget does not give to a widget's script."""
    _snapshot = traitlets.Dict().tag(sync=True)
    """The latest picture, which the page needs after a reload and after the kernel has stopped. See `life.js`."""
    _answer = traitlets.Dict().tag(sync=True)
    """Tells `queue.js` which of its messages was the last to be dealt with, and whether it was refused."""

    def __init__(self, **traits: Any) -> None:
        model_id = uuid.uuid4().hex
        super().__init__(model_id=model_id, _own_id=model_id, **traits)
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

    def _acknowledge(self, message: dict[str, Any], refused: bool = False) -> None:
        """Let the page send its next message. All that this one changed must have been published."""
        self._answer = {"token": message.get("token"), "refused": refused}

    def _html(self) -> str:
        """The state as markup that needs no script."""
        raise NotImplementedError

    def _picture(self, alone: bool = False) -> dict[str, str]:
        sheet = " ".join(str(self._css).split())
        classes = "hndl-widget" if alone else "hndl-widget hndl-saved"
        advice = '<p class="hndl-quiet hndl-advice">Run the cell for the controls.</p>'
        markup = f'<style>{sheet}</style><div class="{classes}">{self._html()}{advice}</div>'
        return {"text/plain": str(self), "text/html": markup}

    def _repaint(self) -> None:
        """Bring the saved pictures up to date."""
        if self.comm is None:
            return
        picture = self._picture()
        for handle in self._pictures:
            handle.update(picture, raw=True)
        self._snapshot = {"picture": picture, "cell": getattr(self, "cell", "")}

    def _ipython_display_(self) -> None:
        if self.comm is not None and getattr(get_ipython(), "kernel", None):
            self._repaint()
            view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
            display({"application/vnd.jupyter.widget-view+json": view, "text/html": "", "text/plain": ""}, raw=True)
            handle = display(self._snapshot["picture"], raw=True, display_id=True)
            self._pictures = (*self._pictures[-3:], handle)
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

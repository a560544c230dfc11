"""Assemble a widget's JavaScript and CSS from its folder and the shared files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

_COMMON = Path(__file__).parent


def script(name: str) -> str:
    """The JavaScript module of the widget in the folder `name`.

    anywidget sends a module as one text, in which files cannot import each other. So the shared scripts, the widget's
    other scripts and its `widget.js` are joined, and what `widget.js` exports is wrapped by `life.js`.
    """
    folder = _COMMON.parent / name
    main = folder / "widget.js"
    parts = sorted(path for path in folder.glob("*.js") if path != main)
    joined = _join([*sorted(_COMMON.glob("*.js")), *parts])
    own = _join([main]).replace("export default ", "const ownWidget = ")
    return f"{joined}\n{own}\nexport default withLifeCycle(ownWidget);"


def styles(name: str) -> str:
    """The shared style sheet, followed by that of the widget in the folder `name`."""
    return _join([_COMMON / "base.css", _COMMON.parent / name / "widget.css"])


def _join(paths: Iterable[Path]) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)

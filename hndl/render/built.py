"""The viewer as `extension/page/build.mjs` compiled it. An HNDL that was built without Node has none."""

from __future__ import annotations

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "_built"

REMEDY = "install Node.js 20 or later, and then HNDL again"


def read_built(name: str) -> str | None:
    """The text of a compiled file, such as `page.js`, or `None` if it is not there."""
    try:
        return (FOLDER / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        return None

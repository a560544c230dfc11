"""Write a cell for the user, and say so."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from html import escape

from IPython import get_ipython
from IPython.display import display


def insert_cell(cell: str) -> dict[str, object]:
    """Put a cell below the running one, and return the metadata to `say` so with.

    By that metadata, and the cell's second line, the JupyterLab extension knows a second copy and takes it out.
    """
    get_ipython().set_next_input(cell)
    return {"hndl_gallery": {"source": cell, "title": cell.split("\n")[1]}}


def say(sentences: Sequence[str], metadata: Mapping[str, object]) -> None:
    """Show each on a line of its own."""
    html = "".join(f"<div>{with_code(sentence)}</div>" for sentence in sentences)
    display({"text/html": html, "text/plain": "\n".join(sentences)}, raw=True, metadata=dict(metadata))


def with_code(text: str) -> str:
    """Text with `code` in it, as HTML. Markdown would become tags that `nbconvert --sanitize-html` shows as text."""
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(text))

"""`%hndl gallery`: list the well-known architectures, or put one into a cell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from IPython import get_ipython
from IPython.display import display

from .. import gallery
from ..errors import HNDLError
from .cell import CellError
from .new_cells import insert_cell, say, with_code

_HEADINGS = ("Name", "Network", "Paper")
_USAGE = "usage: %hndl gallery [NAME]\n\ne.g.   %hndl gallery resnet18"


def show_gallery(words: str) -> None:
    name = words.partition("#")[0].strip().strip("\"'")
    if not name:
        display(_index(), raw=True)
        return
    try:
        source = gallery.source(name)
    except HNDLError as error:
        raise CellError.saying(f"{error}\n\n{_USAGE}", error.diagnostics) from None
    # The cell has no NAME, so running it neither replaces a variable nor allocates gigabytes unasked.
    cell = "%%hndl" + source.removeprefix("# hndl:").rstrip()
    shell = get_ipython()
    lines = _running_lines(shell)
    comments = [line for line in lines if line.startswith("#")]
    code = [line for line in lines if not line.startswith("#")]
    if len(code) == 1 and code[0].split()[:2] == ["%hndl", "gallery"]:
        # As with %load, the config takes the magic's place, so running the notebook again adds no copy.
        header, body = cell.split("\n", 1)
        shell.set_next_input("\n".join([header, *comments, body]), replace=True)
        place = "This cell now holds"
        metadata = {}
    else:
        metadata = insert_cell(cell)
        place = "A cell below holds"
    page = f"{place} `{name}`. Run it to see the network; start it with `%%hndl model` to build it too."
    say([page], metadata)


def _running_lines(shell: Any) -> list[str]:
    """The lines of the cell that a kernel is running, without blank ones. Any other shell gives none."""
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    code = request.get("content", {}).get("code", "")
    return [line.strip() for line in code.splitlines() if line.strip()]


def _index() -> dict[str, str]:
    rows = []
    for name in gallery.names():
        title, _, paper = gallery.source(name).split("\n")[1].removeprefix("# ").partition(": ")
        rows.append((f"`{name}`", title, paper))
    advice = "`%hndl gallery resnet18` puts one into the cell."
    lines = [f"| {' | '.join(row)} |" for row in (_HEADINGS, (":--",) * 3, *rows)]
    headings = _html_row(f"<b>{heading}</b>" for heading in _HEADINGS)
    body = "".join(_html_row(map(with_code, row)) for row in rows)
    return {
        "text/plain": "\n".join([*lines, "", advice, ""]),
        "text/html": f"<table>{headings}{body}</table><div>{with_code(advice)}</div>",
    }


def _html_row(cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<td style="text-align:left">{cell}</td>' for cell in cells) + "</tr>"

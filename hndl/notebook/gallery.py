"""`%hndl gallery`: list the well-known architectures, or put one into a new cell."""

from __future__ import annotations

from IPython import get_ipython
from IPython.display import display

from .. import gallery
from ..errors import HNDLError
from .cell import CellError

_USAGE = "usage: %hndl gallery [NAME]\n\ne.g.   %hndl gallery resnet18"


def show_gallery(words: str) -> None:
    if not (name := words.partition("#")[0].strip().strip("\"'")):
        page = _index()
    else:
        try:
            source = gallery.source(name)
        except HNDLError as error:
            raise CellError.saying(f"{error}\n\n{_USAGE}", error.diagnostics) from None
        # The cell has no NAME, so running it neither replaces a variable nor allocates gigabytes unasked.
        get_ipython().set_next_input("%%hndl" + source.removeprefix("# hndl:").rstrip())
        page = f"The next cell holds `{name}`. Run it to see the network; start it with `%%hndl model` to build it too."
    display({"text/markdown": page, "text/plain": page}, raw=True)


def _index() -> str:
    rows = ["| Name | Network | Paper |", "| :-- | :-- | :-- |"]
    for name in gallery.names():
        title, _, paper = gallery.source(name).split("\n")[1].removeprefix("# ").partition(": ")
        rows.append(f"| `{name}` | {title} | {paper} |")
    return "\n".join([*rows, "", "`%hndl gallery resnet18` puts one into a new cell.", ""])

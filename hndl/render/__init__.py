"""Draw a `Description`: as text, as a notebook's output, or as a diagram. Nothing here needs a plan, or PyTorch."""

from __future__ import annotations

import json
import weakref
from typing import TYPE_CHECKING, Any

from ..description import Description
from .diagram import Diagram
from .dot import write_dot
from .embedding import viewer_markup
from .front_end import next_delivery
from .html import with_viewer, write_html
from .mermaid import write_mermaid
from .naming import file_name
from .opening import opened
from .outline import COMFORTABLE_ROWS
from .page import write_page
from .payload import MIME_TYPE, write_data
from .report import Report
from .shown import Find, remember
from .svg import Drawing
from .text import write_text

if TYPE_CHECKING:
    import graphviz

__all__ = ["MIME_TYPE", "to_bundle", "to_graphviz", "to_html", "to_mermaid", "to_svg", "to_text"]

_BUDGET = 195_000
"""The bytes that one output should add to a notebook, at most, before any viewer that it brings."""


def to_text(description: Description, *, whole: bool = False) -> str:
    """The table for a terminal. `whole` lists every node, however many there are."""
    return write_text(Report(description, whole=whole))


def to_bundle(description: Description, *, shown: object = None, find: Find | None = None) -> dict[str, Any]:
    """A notebook output, which needs neither a kernel nor a script to be read again.

    Where the front end has no extension, the HTML also brings the viewer, as `front_end.py` decides.

    `shown` is the object that is being displayed. Downloads are named after the variable that holds it. The header's
    memory estimate is of that object while it lives, or else of what `find` gives.
    """
    report = Report(description)
    explorable = opened(description)
    data = write_data(report if explorable is description else Report(explorable))
    if "network" in data and not description.name and (name := file_name(description.source, shown)):
        data["name"] = name
    if "network" in data and (find or shown is not None):
        remember(data["network"], find or weakref.ref(shown))
    bundle: dict[str, Any] = {"text/plain": write_text(report), "text/html": write_html(report), MIME_TYPE: data}
    if _stored_size(data) < _BUDGET < _stored_size(bundle):  # the data has every node, so the pages can give way
        shorter = Report(description, most_rows=COMFORTABLE_ROWS)
        bundle.update({"text/plain": write_text(shorter), "text/html": write_html(shorter)})
    if "network" in data and (viewer := viewer_markup(data, next_delivery())):
        bundle["text/html"] = with_viewer(bundle["text/html"], viewer)
    return bundle


def _stored_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def to_html(description: Description, *, title: str | None = None) -> str:
    """One web page with the explorer, which works offline.

    Without a `title`, it takes the network's name, or else the title in the config's opening comment.
    """
    return write_page(description, title)


def to_graphviz(description: Description) -> graphviz.Digraph:
    return write_dot(Diagram(Report(description)))


def to_svg(description: Description) -> str:
    return Drawing(Diagram(Report(description))).document()


def to_mermaid(description: Description) -> str:
    return write_mermaid(Diagram(Report(description)))

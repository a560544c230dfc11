"""Show an analysis, a plan or a model. One `Report` feeds the text, the HTML, the diagram and the data."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..solver.results import Network
from .diagram import Diagram
from .html import write_html
from .naming import file_name
from .payload import MIME_TYPE, write_data
from .report import Report
from .svg import Drawing
from .text import profile_text, write_text

__all__ = ["MIME_TYPE", "profile_text", "to_bundle", "to_graphviz", "to_mermaid", "to_svg", "to_text"]

_BUDGET = 195_000


def to_text(network: Network, model: Any = None, whole: bool = False) -> str:
    """The table for a terminal. `whole` lists every node, however many there are."""
    return write_text(Report(network, model, whole=whole))


def to_bundle(network: Network, model: Any = None, name: str = "", remarks: Sequence[str] = ()) -> dict[str, Any]:
    """A notebook output, which needs neither a kernel nor a script to be read again."""
    report = Report(network, model, name, remarks)
    data = write_data(report)
    if "network" in data and not name and (found := file_name(network, network if model is None else model)):
        data["name"] = found
    bundle = {"text/plain": write_text(report), "text/html": write_html(report), MIME_TYPE: data}
    if _stored_size(data) < _BUDGET < _stored_size(bundle):  # the data has every node, so the pages can give way
        report.abridge()
        bundle.update({"text/plain": write_text(report), "text/html": write_html(report)})
    return bundle


def _stored_size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def to_graphviz(network: Network) -> Any:
    return Diagram(Report(network)).graphviz()


def to_svg(network: Network) -> str:
    return Drawing(Diagram(Report(network))).document()


def to_mermaid(network: Network) -> str:
    return Diagram(Report(network)).mermaid()

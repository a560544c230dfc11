"""Show an analysis, a plan or a model. One `Report` feeds the text, the HTML and the diagram."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..solver.results import Network
from .diagram import Diagram
from .html import write_html
from .report import Report
from .text import profile_text, write_text

__all__ = ["profile_text", "to_bundle", "to_graphviz", "to_mermaid", "to_text"]


def to_text(network: Network, model: Any = None, whole: bool = False) -> str:
    """The table for a terminal. `whole` lists every node, however many there are."""
    return write_text(Report(network, model, whole=whole))


def to_bundle(network: Network, model: Any = None, name: str = "", remarks: Sequence[str] = ()) -> dict[str, str]:
    """A notebook output, which needs neither a kernel nor a script to be read again."""
    report = Report(network, model, name, remarks)
    return {"text/plain": write_text(report), "text/html": write_html(report)}


def to_graphviz(network: Network) -> Any:
    return Diagram(Report(network)).graphviz()


def to_mermaid(network: Network) -> str:
    return Diagram(Report(network)).mermaid()

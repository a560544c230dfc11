"""Work out, from the request that a kernel is answering, whether an output should bring the viewer with it.

A plan shows itself whether or not `%load_ext hndl` was run, so this cannot wait to be told by `hndl.notebook`.
It imports nothing of IPython, and only looks at a shell that is already there.
"""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import warn_caller


class Delivery(enum.Enum):
    """What an output's HTML holds beside the static table and picture."""

    NOTHING = enum.auto()
    DATA = enum.auto()
    """The network, for a viewer that another output brings."""
    VIEWER = enum.auto()
    """The network and the viewer."""


_CHOICES = {"always": Delivery.VIEWER, "never": Delivery.NOTHING}


class _Run(NamedTuple):
    """One run of a cell."""

    page: str
    cell: str
    request: str


class FrontEnd:
    """Remembers which output has the viewer, for a front end whose outputs share one copy."""

    def __init__(self) -> None:
        self._carrier: _Run | None = None
        self._latest = Delivery.NOTHING

    def delivery(self, request: Mapping[str, Any]) -> Delivery:
        """For the next output in answer to this Jupyter message."""
        if request.get("header", {}).get("msg_type") != "execute_request":
            # A widget's callback, whose message does not say where it comes from.
            return self._latest
        delivery = self._for_cell(request)
        is_shared = delivery is not Delivery.NOTHING and _shares_a_page(request)
        self._latest = Delivery.DATA if is_shared else delivery
        return delivery

    def _for_cell(self, request: Mapping[str, Any]) -> Delivery:
        metadata = request.get("metadata", {})
        if metadata.get("hndl_extension"):  # set by extension/src/output/announce.ts
            return Delivery.NOTHING
        if _shares_a_page(request):
            return self._share(request)
        # nbconvert, nbval and papermill refuse `input()`. Whoever accepts it has a reader at hand.
        has_reader = "colab" in metadata or request["content"].get("allow_stdin")
        return Delivery.VIEWER if has_reader else Delivery.NOTHING

    def _share(self, request: Mapping[str, Any]) -> Delivery:
        """The first output has the viewer. So does the next, once that one is known to be gone."""
        header = request["header"]
        metadata = request["metadata"]
        run = _Run(page=header["session"], cell=metadata["cellId"], request=header["msg_id"])
        carrier = self._carrier
        if carrier and carrier.page == run.page:
            is_replaced = carrier.cell == run.cell and carrier.request != run.request
            if not is_replaced and carrier.cell not in metadata.get("deletedCells", ()):
                return Delivery.DATA
        self._carrier = run
        return Delivery.VIEWER


def _shares_a_page(request: Mapping[str, Any]) -> bool:
    """JupyterLab, Notebook 7 and VS Code name the cell. Colab gives each cell's outputs a frame of their own."""
    metadata = request.get("metadata", {})
    return "cellId" in metadata and "colab" not in metadata


_front_end = FrontEnd()


def next_delivery() -> Delivery:
    """For the output that is being made. `HNDL_VIEWER` overrules the front end."""
    choice = os.environ.get("HNDL_VIEWER")
    if choice in _CHOICES:
        return _CHOICES[choice]
    if choice:
        warn_caller(f"HNDL_VIEWER is {choice!r}, which is ignored; set it to always or never, or unset it")
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    request = getattr(shell, "parent_header", None)  # a terminal's shell has none
    return _front_end.delivery(request) if request else Delivery.NOTHING

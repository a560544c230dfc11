"""`%hndl`: the catalog, or one operator's page."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from IPython.display import display

from ..docs.pages import index_page, operator_page
from ..errors import HNDLError
from ..language.flags import Flags, parse_flags
from ..language.habits import operator_meant
from .cell import CellError
from .gallery import show_gallery
from .variables import chosen_registry

_USAGE = "usage: %hndl [OPERATOR] [--registry VAR]\n\ne.g.   %hndl conv"


def show_help(line: str, namespace: Mapping[str, Any]) -> None:
    if line.split()[:1] == ["gallery"]:
        return show_gallery(line.partition("gallery")[2])
    try:
        flags = parse_flags(f"%hndl {line.replace('()', '  ')}", len("%hndl "), lookup=lambda name: ((), "float32"))
        if flags != Flags(flags.name, registry=flags.registry, span=flags.span):
            remedy = "a network is a cell that starts with %%hndl, with two percent signs, and has its layers below"
            raise HNDLError("E_ARGUMENT", "%hndl only shows help", flags.span, help=remedy)
        registry = chosen_registry(flags, namespace)
        if flags.name and flags.name not in registry:
            remedy = operator_meant(flags.name, registry)[0]
            raise HNDLError("E_OPERATOR", f"there is no operator called {flags.name}", flags.span, help=remedy)
    except HNDLError as error:
        raise CellError.saying(f"{error}\n\n{_USAGE}", error.diagnostics) from None
    if flags.name:
        page = operator_page(registry[flags.name], registry)
    else:
        more = "`%hndl conv` describes one operator. `%hndl gallery` lists well-known networks."
        page = f"{index_page(registry, links=False)}\n{more}\n"
    display({"text/markdown": page, "text/plain": page}, raw=True)

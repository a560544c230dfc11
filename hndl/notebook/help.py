"""`%hndl`: the catalog, one operator's page, or the checkpoint browser."""

from __future__ import annotations

import re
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

_USAGE = """usage: %hndl [OPERATOR] [--registry VAR]
       %hndl browse [SOURCE] [--registry VAR]
       %hndl gallery [NAME]

e.g.   %hndl conv
       %hndl browse hf://timm/resnet18.a1_in1k"""
_BROWSE = re.compile(r"""\s*browse(?!\S)(?:\s+(?:"([^"]*)"|'([^']*)'|([^-#\s].*?)(?=\s+[-#]|\s*$)))?""")


def show_help(line: str, namespace: Mapping[str, Any]) -> None:
    if line.split()[:1] == ["gallery"]:
        return show_gallery(line.partition("gallery")[2])
    if asked := _BROWSE.match(line):
        return _browse(asked[1] or asked[2] or asked[3] or None, line, asked.end(), namespace)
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
        more += " `%hndl browse` opens a checkpoint, to pick its layers."
        page = f"{index_page(registry, links=False)}\n{more}\n"
    display({"text/markdown": page, "text/plain": page}, raw=True)


def _browse(source: str | None, line: str, end: int, namespace: Mapping[str, Any]) -> None:
    try:
        flags = parse_flags(f"%hndl {line}", len("%hndl ") + end, lookup=lambda name: ((), "float32"))
        if flags != Flags(registry=flags.registry, span=flags.span):
            message, remedy = "%hndl browse takes a source, and then only --registry", "set the rest in the widget"
            raise HNDLError("E_ARGUMENT", message, flags.span, help=remedy)
        registry = chosen_registry(flags, namespace)
    except HNDLError as error:
        raise CellError.saying(f"{error}\n\n{_USAGE}", error.diagnostics) from None
    try:
        from . import browse  # needs anywidget

        display(browse(source, registry)._with_registry_called(flags.registry))
    except HNDLError as error:
        raise CellError.saying(str(error), error.diagnostics) from None

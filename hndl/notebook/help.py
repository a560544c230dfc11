"""`%hndl`: an overview, the catalog or one operator's page. It passes the other commands on."""

from __future__ import annotations

import re
from collections.abc import Mapping

from IPython.display import display
from torch import nn

from .. import gallery
from ..docs.pages import index_page, operator_page
from ..editor.variables import chosen_registry
from ..errors import HNDLError
from ..language.flags import USAGE, Flags, parse_flags
from ..language.mistakes.other_libraries import operator_meant
from ..language.venues import reworded
from ..registry import Registry
from ..spelling import closest
from ..text import listing, shorten
from .cell import CellError
from .gallery import show_gallery
from .widgets import load_widget

_USAGE = """usage: %hndl [OPERATOR] [--registry VAR]
       %hndl browse [SOURCE] [--registry VAR]
       %hndl gallery [NAME]
       %hndl show VAR -i SHAPE ...
       %hndl import VAR [as NAME] -i SHAPE ...
       %hndl help

e.g.   %hndl conv
       %hndl browse hf://timm/resnet18.a1_in1k"""
_OVERVIEW = f"""A `%%hndl` cell lists a network's layers. It shows their shapes and, given a name, builds the model:

```text
%%hndl model -i B,1,28,28 -o B,10
conv(16, 3); relu(); max_pool(2)
flatten(); linear()
```

Its first line takes these flags:

```text
{USAGE}
```

| Command | Does |
| :-- | :-- |
| `%hndl` | Lists the operators |
| `%hndl conv` | Describes one, with examples |
| `%hndl gallery` | Lists well-known networks; `%hndl gallery resnet18` puts one into a new cell |
| `%hndl browse` | Opens a checkpoint, to pick its layers |
| `%hndl show net -i B,3,224,224` | Shows any module of yours, or why it fails |
| `%hndl import net -i B,3,224,224` | Writes a config for it into a new cell, and keeps its weights |
"""
_COMMANDS = ("browse", "gallery", "help", "import", "show")
_HELP = re.compile(r"\s*(?:help|--help|-h|\?)(?!\S)")
_BROWSE = re.compile(
    r"""
    \s* browse (?!\S)
    (?: \s+ (?:
        "([^"]*)" | '([^']*)'
        | ( [^-\#\s]\S* (?: \s+ [^-\#\s]\S* )* )  # without quotes, the words up to a flag or a comment
    ))?
    """,
    re.VERBOSE,
)
_CHECKPOINT = re.compile(r"""["']?(?:hf://\S+|[\w.~-]*/\S+|\S+\.(?:safetensors|pth))""")


def show_help(line: str, namespace: dict[str, object]) -> None:
    words = line.partition("#")[0].split()
    if asked := _HELP.match(line):
        topic = words[1:]
        if not topic or topic[0] in _COMMANDS:
            return _show(_OVERVIEW)
        return show_help(" ".join(topic), namespace)
    if words[:1] == ["gallery"]:
        return show_gallery(line.partition("gallery")[2])
    if words[:1] == ["import"]:
        from .importing import import_module  # the other commands need not wait for the converter to load

        return import_module(line, namespace)
    if words[:1] == ["show"] and not _asks_for_an_operator(line):
        from .show import show_module  # nor for the tracer

        return show_module(line, namespace)
    if asked := _BROWSE.match(line):
        return _browse(asked[1] or asked[2] or asked[3] or None, line, asked.end(), namespace)
    if len(words) == 1 and (pointer := _elsewhere(words[0])):
        return _show(pointer)
    try:
        _show(_page(line, namespace))
    except HNDLError as error:
        raise _usage_error(error) from None


def _asks_for_an_operator(line: str) -> bool:
    """A user's own operator may be called `show`."""
    return bool(re.match(r"\s*show\s+--registry\b", line))


def _usage_error(error: HNDLError) -> CellError:
    error = HNDLError.of(reworded(diagnostic, "cell") for diagnostic in error.diagnostics)
    return CellError.saying(f"{error}\n\n{_USAGE}", error.diagnostics)


def _show(page: str) -> None:
    display({"text/markdown": page, "text/plain": page}, raw=True)


def _elsewhere(word: str) -> str | None:
    """Where to turn for a name that is no operator, but a network of the gallery."""
    if word in Registry.builtins():
        return None
    if name := closest(word.strip("\"'").removesuffix("()"), gallery.names()):
        return f"`{name}` is a network in the gallery. `%hndl gallery {name}` puts it into a new cell."
    return None


def _page(line: str, namespace: Mapping[str, object]) -> str:
    """The catalog, or the page of the operator that the line names."""
    if _CHECKPOINT.fullmatch(source := line.strip()) and not source.endswith(".hndl"):
        remedy = f"open a checkpoint with %hndl browse {shorten(source, 200)}"
        raise HNDLError("E_OPERATOR", f"there is no operator called {shorten(source)}", help=remedy)
    first, *others = line.partition("#")[0].split() or [""]
    if others and others[0] != "--registry" and (command := closest(first, _COMMANDS)) and command != first:
        raise HNDLError("E_ARGUMENT", f"%hndl has no command {shorten(first)}", help=f"did you mean %hndl {command}?")
    flags = parse_flags(f"%hndl {line.replace('()', '  ')}", len("%hndl "), lookup=lambda name: ((), "float32"))
    if flags != Flags(flags.name, registry=flags.registry, span=flags.span):
        remedy = "a network is a cell that starts with %%hndl, with two percent signs, and has its layers below"
        raise HNDLError("E_ARGUMENT", "%hndl only shows help", flags.span, help=remedy)
    registry = chosen_registry(flags, namespace)
    if not flags.name:
        more = "`%hndl conv` describes one operator. `%hndl gallery` lists well-known networks."
        more += " `%hndl browse` opens a checkpoint, to pick its layers. `%hndl help` shows how to write a cell."
        return f"{index_page(registry, links=False)}\n{more}\n"
    if flags.name not in registry:
        remedy = _name_meant(flags.name, registry)
        raise HNDLError("E_OPERATOR", f"there is no operator called {flags.name}", flags.span, help=remedy)
    return operator_page(registry[flags.name], registry)


def _name_meant(word: str, registry: Registry) -> str:
    if command := closest(word, _COMMANDS):
        return f"did you mean %hndl {command}?"
    meant = operator_meant(word, registry)
    family = re.match(r"[^\W\d_]{3,}", word.lower())  # the resnet of resnet34
    networks = [name for name in gallery.names() if family and name.startswith(family[0])]
    if networks and not meant.alias:
        return f"the gallery has {listing(networks)}: %hndl gallery {networks[0]} puts one into a new cell"
    return meant.help


def _browse(source: str | None, line: str, end: int, namespace: Mapping[str, object]) -> None:
    try:
        flags = parse_flags(f"%hndl {line}", len("%hndl ") + end, lookup=lambda name: ((), "float32"))
        if flags != Flags(registry=flags.registry, span=flags.span):
            message = "%hndl browse takes a source, and then only --registry"
            raise HNDLError("E_ARGUMENT", message, flags.span, help="set the rest in the widget")
        registry = chosen_registry(flags, namespace)
    except HNDLError as error:
        raise _usage_error(error) from None
    try:
        held = namespace.get(source or "")
        widget = load_widget("browse")(held if isinstance(held, nn.Module) else source, registry)
        display(widget._with_registry_called(flags.registry))
    except HNDLError as error:
        raise CellError.saying(str(error), error.diagnostics) from None

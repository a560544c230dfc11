"""`%hndl import`: convert a module, and write its config into a new cell."""

from __future__ import annotations

import itertools
import re
import weakref
from collections.abc import Iterator

import torch
from torch import nn

from ..errors import HNDLError, Span
from ..operator.checks import is_name
from ..text import count, listing, shorten
from ..torch import Conversion, Model
from ..torch.convert.conversion import convert
from ..torch.convert.naming import identifier
from ..torch.example_inputs import read_inputs
from ..torch.wrappers import inside_wrappers
from .cell import CellError
from .module_line import read_module_line
from .new_cells import insert_cell, say

_AS = re.compile(r"(?<=\s)as(?:\s+([^\s-]\S*)|(?=\s|$))")

_bound: weakref.WeakSet[nn.Module] = weakref.WeakSet()
"""The kept modules that have been put into variables. A later import may replace those, but none of the user's own."""


def import_module(line: str, namespace: dict[str, object]) -> None:
    """Run `import VAR [as NAME] -i SHAPE ...`.

    The converted model goes into a variable. The new cell has that name and `--keep-weights`, so that the module's
    weights carry over into each edit.
    """
    line, chosen = _without_name(line)
    asked = read_module_line("import", line, namespace)
    stem = identifier(re.sub(r"\[-?(\d+)\]", r".\1", asked.name))
    name = chosen or _model_name(stem, namespace)
    if name == re.split(r"[.\[]", asked.name)[0]:
        remedy = "choose another name, so that the original stays and the notebook can be run again"
        raise _refusal(HNDLError("E_ARGUMENT", f"the new model would replace {name}", help=remedy))

    def rename(wanted: str) -> str:
        return next(each for each in _numbered(f"{stem}_{wanted}") if each != name and _is_ours(each, namespace))

    module = inside_wrappers(asked.module)
    try:
        conversion = convert(module, read_inputs(module, asked.inputs, asked.keywords), rename)
    except HNDLError as error:
        raise _refusal(error) from None

    _bound.update(conversion.kept.values())
    namespace.update(conversion.kept)
    namespace[name] = conversion.model
    metadata = insert_cell(_cell(conversion, name, asked.name))
    say(list(_sentences(conversion, name, asked.name)), metadata)


def _without_name(line: str) -> tuple[str, str | None]:
    """Take `as NAME` out. Spaces stand in for it, so that a later error is placed rightly."""
    match = _AS.search(line.partition("#")[0])
    if match is None:
        return line, None
    name = match[1] or ""
    if not is_name(name):
        offset = len("%hndl ") + 1
        span = Span(1, offset + match.start(), 1, offset + match.end(), f"%hndl {line}")
        message = f"{shorten(name) or 'nothing'} cannot be the name of a variable"
        raise _refusal(HNDLError("E_ARGUMENT", message, span, help="write it as in %hndl import net as model -i B,10"))
    return line[: match.start()] + " " * len(match[0]) + line[match.end() :], name


def _refusal(error: HNDLError) -> CellError:
    return CellError.saying(str(error), error.diagnostics)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def _model_name(stem: str, namespace: dict[str, object]) -> str:
    """An earlier model is replaced, as a cell replaces it. Any other value stays."""
    names = _numbered(f"{stem}_hndl")
    return next(name for name in names if name not in namespace or isinstance(namespace[name], Model))


def _is_ours(name: str, namespace: dict[str, object]) -> bool:
    if name not in namespace:
        return True
    held = namespace[name]
    return isinstance(held, nn.Module) and held in _bound


def _cell(conversion: Conversion, name: str, original: str) -> str:
    header, body = conversion.source.split("\n", 1)
    words = ["%%hndl", name, header.removeprefix("# hndl: ")]
    device = conversion.model.device
    if device.type != "cpu" or torch.cuda.is_available():  # otherwise it is where a cell would put it
        words.append(f"--device {device}")
    if conversion.kept:
        words.append(f"--use {' '.join(conversion.kept)}")
    return "\n".join([" ".join([*words, "--keep-weights"]), f"# Imported from {original}", body.rstrip()])


def _sentences(conversion: Conversion, name: str, original: str) -> Iterator[str]:
    yield f"`{name}` has the weights of `{original}`, and gave the same results in training and in eval mode."
    if conversion.kept:
        variables = listing([f"`{each}`" for each in conversion.kept], most=3)
        yield f"It shares {count(len(conversion.kept), 'part')} with `{original}`, kept in PyTorch: {variables}."
    yield "A cell below holds its config. Change that and run it: the weights that still fit are kept."

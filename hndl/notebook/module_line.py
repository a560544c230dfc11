"""Read the line of a magic that takes a module and its inputs, such as `%hndl show net -i B,3,224,224`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from torch import nn

from ..editor.variables import variable
from ..errors import HNDLError, Span
from ..text import did_you_mean, shorten
from ..torch.example_inputs import check_module, read_shape
from .cell import CellError

# -i, which its value may touch; or a word after one or two hyphens, or after a dash that an editor put there.
_FLAG = re.compile(r"(?<=\s)(-i(?=[\s=\[(\"'@A-Z\d]|$)|(?:--?|[–—])[^\W\d][\w-]*)=?")
_PATH = re.compile(r"[^\W\d]\w*(?:\.\w+|\[-?\d+\])*")
_STEP = re.compile(r"\w+|\[-?\d+\]")


class ModuleLine(NamedTuple):
    """A module, and what to pass to `trace` or `from_module` after it."""

    name: str
    """As it was written, such as `net.layer1`."""
    module: nn.Module
    inputs: tuple[object, ...]
    keywords: dict[str, object]


def read_module_line(command: str, line: str, namespace: Mapping[str, object]) -> ModuleLine:
    """Read `VAR -i [name=]SHAPE[:dtype] ...`, where `@batch` in place of a shape passes that variable.

    Args:
        command: The magic's first word, such as `show`.
        line: All that follows `%hndl`, including that word.
        namespace: The notebook's variables. Nothing is evaluated.

    Raises:
        CellError: With the mistake and the magic's usage.
    """
    try:
        return _read(command, f"%hndl {line}", namespace)
    except HNDLError as error:
        raise CellError.saying(f"{error}\n\n{_usage(command)}", error.diagnostics) from None


def _usage(command: str) -> str:
    return (
        f"usage: %hndl {command} VAR -i [NAME=]SHAPE[:DTYPE] ...\n\n"
        f"e.g.   %hndl {command} net -i B,3,224,224\n"
        f"       %hndl {command} net.encoder -i input_ids=B,128:int64\n"
        f"       %hndl {command} net -i @images"
    )


def _read(command: str, line: str, namespace: Mapping[str, object]) -> ModuleLine:
    text = line.partition("#")[0].rstrip()
    start = text.index(command, len("%hndl")) + len(command)
    flags = list(_FLAG.finditer(text, start))
    ends = [flag.start() for flag in flags] + [len(text)]

    name = text[start : ends[0]].strip()
    with _blaming(line, start, ends[0]):
        module = check_module(_named(name, f"%hndl {command}", namespace), f"%hndl {command}")

    inputs: list[object] = []
    keywords: dict[str, object] = {}
    for flag, end in zip(flags, ends[1:]):
        with _blaming(line, flag.start(), end):
            keyword, value = _input(flag[1], text[flag.end() : end].strip(), namespace)
            if keyword is None:
                inputs.append(value)
            elif keyword in keywords:
                raise HNDLError("E_ARGUMENT", f"{keyword} is given a shape twice", help="keep one of them")
            else:
                keywords[keyword] = value
    return ModuleLine(name, module, tuple(inputs), keywords)


@contextlib.contextmanager
def _blaming(line: str, start: int, end: int) -> Iterator[None]:
    """Place an error at this part of the line."""
    try:
        yield
    except HNDLError as error:
        piece = line[start:end]
        column = start + len(piece) - len(piece.lstrip()) + 1
        span = Span(1, column, 1, column + len(piece.strip()), line)
        raise HNDLError.of([replace(error.diagnostics[0], span=span)]) from None


def _named(path: str, what: str, namespace: Mapping[str, object]) -> object:
    """A variable, or a part of one, as in `net.layer1[0]`."""
    if not path:
        raise HNDLError("E_ARGUMENT", f"{what} needs the name of a variable", help="write it before the flags")
    if not _PATH.fullmatch(path):
        remedy = "a shape follows -i" if "," in path and "(" not in path else "assign it to a variable first"
        raise HNDLError("E_ARGUMENT", f"{shorten(path)} is not the name of a variable", help=remedy)
    first, *steps = _STEP.findall(path)
    value = variable(first, what, namespace)
    for step in steps:
        parts = _parts(value)
        if step not in parts:
            remedy = did_you_mean(step, [name for name in parts if not name.startswith(("_", "[-"))], "parts")
            raise HNDLError("E_NAME", f"{what} names {shorten(path)}, which is not defined", help=remedy)
        value = parts[step]
    return value


def _parts(holder: object) -> dict[str, object]:
    """What a value holds, by `name` or `[index]`. No property is evaluated."""
    parts: dict[str, object] = {}
    if isinstance(holder, nn.Module):
        parts.update(holder._modules.items())
        if (wrapped := parts.get("_orig_mod")) is not None:  # torch.compile passes attributes on
            parts.update(_parts(wrapped))
    else:
        parts.update(getattr(holder, "__dict__", {}))
    if isinstance(holder, nn.Sequential | nn.ModuleList | list | tuple):
        for index, item in enumerate(holder):
            parts[f"[{index}]"] = item
            parts[f"[{index - len(holder)}]"] = item
    return parts


def _input(flag: str, text: str, namespace: Mapping[str, object]) -> tuple[str | None, object]:
    """The keyword, if there is one, and the value of one `-i`."""
    if flag not in ("-i", "--input"):
        raise HNDLError("E_ARGUMENT", f"there is no flag {shorten(flag)} here", help="the only flag is -i")
    keyword, equals, value = re.sub("[\"']", "", text).rpartition("=")
    keyword = keyword.strip()
    value = value.strip()
    if not value:
        raise HNDLError("E_ARGUMENT", f"{flag} needs a value", help="write a shape after it")
    if equals and not keyword.isidentifier():
        remedy = "write the name of one of forward's arguments, as in -i input_ids=B,128:int64"
        raise HNDLError("E_ARGUMENT", f"{shorten(keyword) or 'nothing'} cannot be the name of an input", help=remedy)
    if value.startswith("@"):
        return keyword or None, _named(value[1:], "@", namespace)
    if value in namespace and len(value) > 1:
        raise HNDLError("E_ARGUMENT", f"{shorten(value)} is not a shape", help=f"to pass the variable, write @{value}")
    return keyword or None, read_shape(value)

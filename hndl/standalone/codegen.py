"""Write values, names and calls as Python. Everything that comes from a config enters the source through here."""

from __future__ import annotations

import builtins
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch

WIDTH = 120
INDENT = "    "


class Bracketed(NamedTuple):
    """A call or a display, which may be broken over lines. A plain `str` is code that may not."""

    opening: str
    items: Sequence[Code]
    closing: str


Code = str | Bracketed


def is_plain(name: str) -> bool:
    """Whether Python reads this as the very same name: it folds some letters, and mangles `__names` in a class."""
    folded = unicodedata.normalize("NFKC", name)
    return name.isidentifier() and folded == name and not keyword.iskeyword(name) and not name.startswith("__")


class Names:
    """The names in use in one scope."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {"self", *taken}

    def take(self, wish: str) -> str:
        """A new identifier, as close to `wish` as can be."""
        stem = wish if is_plain(wish) else re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")
        if not stem.isidentifier():
            stem = f"_{stem}"
        name = stem
        number = 1
        while name in self.taken or keyword.iskeyword(name) or name in vars(builtins):
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        return name


def quoted(text: str) -> str:
    written = str.__repr__(text)
    return written if "'" in text or '"' in text else f'"{written[1:-1]}"'


def literal(value: object, torch_name: str = "torch") -> Code:
    """Code that evaluates to `value`. Anything but plain data is a `TypeError`."""
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else f'float("{float.__repr__(value)}")'
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, torch.dtype):
        return torch_name + str(value).removeprefix("torch")
    if isinstance(value, Mapping):
        pairs = [after(f"{flat(literal(key))}: ", literal(item, torch_name)) for key, item in value.items()]
        return Bracketed("{", pairs, "}")
    if isinstance(value, tuple | list) and type(value) in (tuple, list):  # a named tuple would lose its class
        items = [literal(item, torch_name) for item in value]
        if isinstance(value, list):
            return Bracketed("[", items, "]")
        return f"({flat(items[0])},)" if len(items) == 1 else Bracketed("(", items, ")")
    raise TypeError(f"a {type(value).__name__} cannot be written as a literal")


def after(prefix: str, code: Code) -> Code:
    """The code with `prefix` in front of it."""
    return prefix + code if isinstance(code, str) else code._replace(opening=prefix + code.opening)


def call(function: str, /, *positional: Code, **keywords: Code) -> Bracketed:
    arguments = list(positional)
    for name, code in keywords.items():
        if is_plain(name):
            arguments.append(after(f"{name}=", code))
        else:
            arguments.append(f"**{{{quoted(name)}: {flat(code)}}}")
    return Bracketed(f"{function}(", arguments, ")")


def flat(code: Code) -> str:
    """The code on one line."""
    if isinstance(code, str):
        return code
    return code.opening + ", ".join(map(flat, code.items)) + code.closing


def lines_of(code: Code, indent: str = "") -> list[str]:
    """The code in lines that fit, where it can be broken."""
    if isinstance(code, str) or len(indent + flat(code)) < WIDTH:
        return [indent + flat(code)]
    lines = [indent + code.opening]
    takes_more = False  # whether the last line holds whole items, so that another may follow on it
    for item in code.items:
        part = lines_of(item, indent + INDENT)
        part[-1] += ","
        joined = f"{lines[-1]} {part[0].lstrip()}"
        if takes_more and len(part) == 1 and len(joined) <= WIDTH:
            lines[-1] = joined
        else:
            lines += part
            takes_more = len(part) == 1
    return [*lines, indent + code.closing]


def comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def member(owner: str, path: str, getter: str) -> str:
    """A module's part by its dotted path: as attributes, or else through `get_parameter` or `get_submodule`."""
    if not path:
        return owner
    if all(map(is_plain, path.split("."))):
        return f"{owner}.{path}"
    return f"{owner}.{getter}({quoted(path)})"

"""What can be typed on a `%%hndl` line or in a file's header."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..registry import Registry
from ..values import COMPUTE_DTYPES, DTYPES
from .document import Document, is_constant
from .replies import Completions, Item
from .vocabulary import FLAGS

_PORT_FLAGS = ("-i", "-o", "--input", "--output")
_REPEATABLE = ("-i", "-o", "--use")
_CELL_ONLY = ("--registry", "--use", "--keep-weights", "--quiet")
_CHOICES = {"--dtype": COMPUTE_DTYPES, "--device": ("auto", "cpu", "cuda", "mps")}


def flag_completions(document: Document, line: str) -> Completions:
    """`line` ends at the cursor."""
    word = re.split(r"[^\w-]", line)[-1]
    return Completions(word, tuple(_items(document, line.removesuffix(word), word)))


def _items(document: Document, lead: str, word: str) -> Iterable[Item]:
    given = re.findall(r"(?<=\s)--?[\w-]+", lead)
    flag = given[-1] if given else ""
    follows_flag = bool(flag) and lead.rstrip(" =").endswith(flag)
    follows_space = lead[-1:].isspace()

    if word.startswith("-"):
        return _flags(document, given) if follows_space else ()
    if lead.endswith("@"):
        tensors = {name: value for name, value in _variables(document) if _is_array(value)}
        return [Item(name, "tensor", str(list(tensor.shape))) for name, tensor in tensors.items()]
    if lead.endswith(":") and flag in _PORT_FLAGS:
        return [Item(name, "value") for name in DTYPES]
    if flag in _CHOICES and follows_flag:
        return [Item(name, "value") for name in _CHOICES[flag]]
    if flag == "--registry" and follows_flag:
        return [Item(name, "constant") for name, value in _variables(document) if type(value) is Registry]
    if flag == "--weights" and follows_flag:
        holders = [name for name, value in _variables(document) if _may_hold_weights(value)]
        return [Item(name, "constant") for name in holders]
    if flag == "--use":
        constants = {name: value for name, value in _variables(document) if is_constant(value)}
        return [Item(name, "constant", document.show(value)) for name, value in constants.items()]
    awaits_value = follows_flag and _takes_value(flag)
    if follows_space and not word and not awaits_value:
        return _flags(document, given)
    return ()


def _variables(document: Document) -> list[tuple[str, Any]]:
    snapshot = list(document.namespace.items())  # a running cell may be adding more
    return [(name, value) for name, value in snapshot if not name.startswith("_")]


def _is_array(value: object) -> bool:
    """By the class's name, since asking a stranger for its `shape` could run its code."""
    return type(value).__name__ in ("Tensor", "ndarray")


def _may_hold_weights(value: object) -> bool:
    """A module, a state dict or a path, by the names of its classes."""
    return any(cls.__name__ in ("Module", "OrderedDict", "Path") for cls in type(value).__mro__)


def _flags(document: Document, given: list[str]) -> Iterator[Item]:
    for name, flag in FLAGS.items():
        used_up = name in given and name not in _REPEATABLE
        out_of_place = document.is_file and name in _CELL_ONLY
        if not used_up and not out_of_place:
            yield Item(name, "option", flag.meaning, needs_arguments=_takes_value(name))


def _takes_value(flag: str) -> bool:
    return flag in _PORT_FLAGS or (flag in FLAGS and bool(FLAGS[flag].value))

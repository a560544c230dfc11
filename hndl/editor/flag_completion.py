"""What can be typed on a `%%hndl` line or in a file's header."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..registry import Registry
from ..values import COMPUTE_DTYPES, DTYPES
from .document import Document, is_constant
from .vocabulary import FLAGS, Item

_PORT_FLAGS = ("-i", "-o", "--input", "--output")
_REPEATABLE = ("-i", "-o", "--use")
_CELL_ONLY = ("--registry", "--use", "--keep-weights", "--quiet")


def complete_flags(document: Document, line: str) -> tuple[str, list[Item]]:
    """The word that `line` ends with, and what could replace it."""
    word = re.split(r"[^\w-]", line)[-1]
    lead = line[: len(line) - len(word)]
    given = re.findall(r"(?<=\s)--?[\w-]+", lead)
    flag = given[-1] if given else ""
    follows_flag = bool(flag) and lead.rstrip(" =").endswith(flag)
    awaits_value = follows_flag and (flag in _PORT_FLAGS or _takes_value(flag))
    variables = {name: value for name, value in list(document.namespace.items()) if not name.startswith("_")}

    items: Iterable[Item] = ()
    if word.startswith("-"):
        items = _flags(document, given) if lead[-1:].isspace() else ()
    elif lead.endswith("@"):
        tensors = (name for name, value in variables.items() if type(value).__name__ in ("Tensor", "ndarray"))
        items = (Item(name, "tensor", str(list(variables[name].shape))) for name in tensors)
    elif lead.endswith(":") and flag in _PORT_FLAGS:
        items = (Item(name, "value") for name in DTYPES)
    elif flag == "--dtype" and follows_flag:
        items = (Item(name, "value") for name in COMPUTE_DTYPES)
    elif flag == "--device" and follows_flag:
        items = (Item(name, "value") for name in ("auto", "cpu", "cuda", "mps"))
    elif flag == "--registry" and follows_flag:
        items = (Item(name, "constant") for name, value in variables.items() if type(value) is Registry)
    elif flag == "--use":
        constants = (name for name, value in variables.items() if is_constant(value))
        items = (Item(name, "constant", document.show(variables[name])) for name in constants)
    elif lead[-1:].isspace() and not word and not awaits_value:
        items = _flags(document, given)
    return word, list(items)


def _flags(document: Document, given: list[str]) -> Iterator[Item]:
    for name, (_, meaning) in FLAGS.items():
        used_up = name in given and name not in _REPEATABLE
        if not used_up and not (document.is_file and name in _CELL_ONLY):
            yield Item(name, "option", meaning, needs_arguments=_takes_value(name))


def _takes_value(flag: str) -> bool:
    return flag in FLAGS and bool(FLAGS[flag][0])

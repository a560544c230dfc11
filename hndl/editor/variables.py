"""The notebook variables that a `%%hndl` line names."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import HNDLError, Span
from ..language.flags import Flags, parse_flags
from ..registry import Registry, registry_or_default
from ..text import did_you_mean, shorten
from ..values import dtype_name

MAGIC = "%%hndl"


class MagicLine(NamedTuple):
    """A cell's flags, with the constants and the registry that they name."""

    flags: Flags
    constants: dict[str, object]
    registry: Registry


def read_magic(line: str, number: int, namespace: Mapping[str, object]) -> MagicLine:
    start = line.index(MAGIC) + len(MAGIC)
    flags = parse_flags(line, start, number, lambda name: example_tensor(name, namespace))
    constants = {}
    for name in flags.use:
        with _blaming(line, number, rf"--use\b.*?\b({re.escape(name)})(?!\w)"):
            constants[name] = variable(name, "--use", namespace)
    with _blaming(line, number, r"--registry[\s=]*(\S+)"):
        registry = chosen_registry(flags, namespace)
    check_model_name(flags)
    return MagicLine(flags, constants, registry)


def check_model_name(flags: Flags) -> None:
    for flag, given in (("--weights", flags.weights), ("--keep-weights", flags.keep_weights)):
        if given and not flags.name:
            raise HNDLError("E_ARGUMENT", f"{flag} needs a model's name", flags.span, help="write it after %%hndl")


@contextlib.contextmanager
def _blaming(line: str, number: int, pattern: str) -> Iterator[None]:
    """Place an error at the pattern's first group, or else on the whole line."""
    try:
        yield
    except HNDLError as error:
        match = re.search(pattern, line)
        start, end = match.span(1) if match else (0, len(line))
        span = Span(number, start + 1, number, end + 1, line)
        raise HNDLError.of([replace(error.diagnostics[0], span=span)]) from None


def variable(path: str, flag: str, namespace: Mapping[str, object]) -> Any:
    """A notebook variable, or an attribute of one. Nothing is evaluated, not even a property."""
    name, *attributes = path.split(".")
    if name not in namespace:
        defined = [key for key in list(namespace) if not key.startswith("_")]
        remedy = did_you_mean(name, defined, "variables")
        if not remedy.startswith("did"):
            remedy = "run the cell that defines it first"
        raise HNDLError("E_NAME", f"{flag} names {shorten(name)}, which is not defined", help=remedy)
    if attributes and flag == "--use":
        raise HNDLError(
            "E_NAME",
            f"--use takes plain names, not {shorten(path)}",
            help=f"assign it first: {attributes[-1]} = {path}",
        )
    value = namespace[name]
    for attribute in attributes:
        try:
            value = inspect.getattr_static(value, attribute)
        except AttributeError:
            raise HNDLError(
                "E_NAME", f"{flag} names {shorten(path)}, which is not defined", help="assign it to a variable"
            ) from None
    return value


def chosen_registry(flags: Flags, namespace: Mapping[str, object]) -> Registry:
    named = variable(flags.registry, "--registry", namespace) if flags.registry else None
    return registry_or_default(named)


def example_tensor(name: str, namespace: Mapping[str, object]) -> tuple[tuple[int | str, ...], str]:
    """The shape, with a free batch, and the dtype of the tensor that `@name` stands for."""
    value = variable(name, "@", namespace)
    if not isinstance(getattr(value, "shape", None), tuple) or not hasattr(value, "dtype"):
        remedy = "name a variable that holds one batch, such as images in: images, labels = next(iter(loader))"
        raise HNDLError("E_ARGUMENT", f"@{name} is a {type(value).__name__}, not a tensor", help=remedy)
    return ("B", *value.shape[1:]), dtype_name(value.dtype)

"""Advice that depends on where a config is written: in a Python string, in a cell, or in a file.

Diagnostics are made with the wording for Python, which is also what callers without a venue get. `reworded` then puts
the venue's own in its place, so that nothing between here and the solver needs to know of venues.
"""

from __future__ import annotations

import functools
import re
import string
from dataclasses import replace
from typing import Literal, NamedTuple

from ..errors import Diagnostic

Venue = Literal["python", "cell", "file"]


class Phrase(NamedTuple):
    """One piece of advice for each venue. The others may use any `{field}` that the first has."""

    python: str
    cell: str
    file: str


DECLARE_INPUT = Phrase(
    "declare it with input_shape=, or with a first line such as # hndl: -i {port}B,3,32,32",
    "declare it after %%hndl, as in -i {port}B,3,32,32",
    "declare it on the file's first line, as in # hndl: -i {port}B,3,32,32",
)
DECLARE_DTYPE = Phrase(
    "declare the input with input_dtype={argument}, or with {flag} in a # hndl: line",
    "declare the input as {flag}",
    "declare the input as {flag}",
)
DECLARE_OUTPUT = Phrase(
    "declare the output's shape with output_shape=, or with -o in a # hndl: line",
    "declare the output's shape with -o",
    "declare the output's shape with -o in the # hndl: line",
)
SEVERAL_OUTPUTS = Phrase(
    "for several outputs, name each in output_shape, or with its own -o in a # hndl: line",
    "for several outputs, name each with its own -o",
    "for several outputs, name each with its own -o in the # hndl: line",
)
INPUT_GOES = Phrase(
    "the input's shape goes in input_shape, or after -i in a # hndl: line",
    "the input's shape goes after -i",
    "the input's shape goes after -i in the # hndl: line",
)
BATCH_FIRST = Phrase(
    'write the batch axis first, as in ("B", 3, 32, 32)',
    "write the batch axis first, as in B,3,32,32",
    "write the batch axis first, as in B,3,32,32",
)
PASS_CONSTANT = Phrase(
    "pass {name} in with constants=",
    "pass the notebook's variable in with --use {name}",
    "pass it to the hndl command with --use {name}=VALUE",
)
DESCRIBE = Phrase(
    "the operator catalog says what {name} does",
    "%hndl {name} says what it does",
    "the operator catalog says what it does",
)
LIST_OR_REGISTER = Phrase(
    "Registry.builtins().aliases lists the operators; a custom one needs registry=",
    "%hndl lists the operators; a custom one needs --registry",
    "the operator catalog lists the built-in ones; a custom one needs --registry MODULE:NAME",
)
LIST_OR_WRITE = Phrase(
    "look in the operator catalog, or write a custom operator",
    "look in the list that %hndl shows, or write a custom operator",
    "look in the operator catalog, or write a custom operator",
)
_RAISE_LIMIT = Phrase(  # as `Limits.exceeded` says it
    'raise the limit with limits={{"{name}": ...}}',
    'pass the config to hndl.resolve or hndl.torch.network, with limits={{"{name}": ...}}',
    'read the file from Python, with resolve_file(path, limits={{"{name}": ...}})',
)
_PHRASES = (
    DECLARE_INPUT,
    DECLARE_DTYPE,
    DECLARE_OUTPUT,
    SEVERAL_OUTPUTS,
    INPUT_GOES,
    BATCH_FIRST,
    PASS_CONSTANT,
    DESCRIBE,
    LIST_OR_REGISTER,
    LIST_OR_WRITE,
    _RAISE_LIMIT,
)


def reworded(diagnostic: Diagnostic, venue: Venue) -> Diagnostic:
    """The diagnostic with advice that can be followed in `venue`."""
    if venue == "python":
        return diagnostic
    fixes = tuple(replace(fix, title=_reword(fix.title, venue)) for fix in diagnostic.fixes)
    return replace(diagnostic, help=_reword(diagnostic.help, venue), fixes=fixes)


def _reword(text: str, venue: Venue) -> str:
    for phrase in _PHRASES:
        if match := _pattern(phrase.python).search(text):
            wording = getattr(phrase, venue).format(**match.groupdict())
            text = text[: match.start()] + wording + text[match.end() :]
    return text


@functools.cache
def _pattern(template: str) -> re.Pattern[str]:
    parts = []
    for literal, field, _, _ in string.Formatter().parse(template):
        parts.append(re.escape(literal))
        if field:
            parts.append(f"(?P<{field}>.{{0,200}}?)")
    return re.compile("".join(parts))

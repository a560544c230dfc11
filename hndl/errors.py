"""Source spans, diagnostics and the one exception that HNDL raises."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .text import display_width, printable, shorten, with_unix_lines

CODES = (
    "E_SYNTAX",
    "E_NAME",
    "E_OPERATOR",
    "E_ARGUMENT",
    "E_CURRENT",
    "E_OUTPUT",
    "E_OUTPUT_ARITY",
    "E_BINDING",
    "E_CONSTRAINT",
    "E_RESHAPE",
    "E_AMBIGUOUS",
    "E_UNRESOLVED",
    "E_DTYPE",
    "E_POLICY_CONFLICT",
    "E_PRETRAINED",
    "E_INITIALIZATION",
    "E_TRAINABILITY",
    "E_CAPTURE",
    "E_CONVERSION",
    "E_REGISTRY",
    "E_SCHEMA",
    "E_INTEGRITY",
    "E_STATE_VERSION",
    "E_RESOURCE",
    "E_RUNTIME",
    "E_WEIGHTS",
    "E_TRAINING",
)

MAX_PROBLEMS = 25
_QUOTED_WIDTH = 110


class Span(NamedTuple):
    """A stretch of source. Lines and columns count from 1, and `end_column` is just past the last character."""

    line: int
    column: int
    end_line: int
    end_column: int
    text: str = ""
    """The whole of the first line, so that a span can be quoted without its source."""


class Edit(NamedTuple):
    """Replace what `span` covers with `text`."""

    span: Span
    text: str


@dataclass(frozen=True)
class Fix:
    """A change that removes a problem: edits to the source, or new shapes by port name."""

    title: str
    edits: tuple[Edit, ...] = ()
    input_shape: Mapping[str, tuple[Any, ...]] | None = None
    output_shape: Mapping[str, tuple[Any, ...]] | None = None

    def apply(self, source: str) -> str:
        """Return `source` with the edits made."""
        lines = with_unix_lines(source).split("\n")
        for span, text in sorted(self.edits, reverse=True):  # from the end, so that the other spans stay right
            head = lines[span.line - 1][: span.column - 1]
            tail = lines[span.end_line - 1][span.end_column - 1 :]
            lines[span.line - 1 : span.end_line] = [head + text + tail]
        return "\n".join(lines)


class CertainFix(Fix):
    """A fix that is right whatever else is wrong, such as a respelling. It is offered without a trial."""


@dataclass(frozen=True)
class Diagnostic:
    """One problem: what is wrong, where, why, and what to do about it."""

    code: str
    message: str
    span: Span | None = None
    label: str = ""
    notes: tuple[str, ...] = ()
    help: str = ""
    fixes: tuple[Fix, ...] = ()
    severity: Literal["error", "warning"] = "error"
    node: str | None = None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    @property
    def heading(self) -> str:
        return self.code if self.severity == "error" else f"warning ({self.code})"

    @property
    def remedies(self) -> tuple[str, ...]:
        """The help text and the titles of the fixes, each once."""
        return tuple(dict.fromkeys(filter(None, (self.help, *(fix.title for fix in self.fixes)))))

    def __str__(self) -> str:
        lines = [f"{self.heading}: {self.message}"]
        if self.span and self.span.text:
            before, marked, after = excerpt(self.span)
            number = str(self.span.line)
            carets = " " * display_width(before) + "^" * max(1, display_width(marked))
            lines.append(f"  {number} | {before}{marked}{after}".rstrip())
            lines.append(f"  {' ' * len(number)} | {carets} {self.label}".rstrip())
        lines += [f"  note: {note}" for note in self.notes]
        lines += [f"  help: {remedy}" for remedy in self.remedies]
        return "\n".join(printable(line) for line in lines)


class HNDLError(ValueError):
    """One or more problems. `code`, `line` and `column` are those of the first; `diagnostics` has them all."""

    def __init__(self, code: str, message: str, span: Span | None = None, **details: Any) -> None:
        super().__init__(code, message)
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(code, message, span, **details),)

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> HNDLError:
        ordered = tuple(sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "error"))
        error = cls(ordered[0].code, ordered[0].message)
        error.diagnostics = ordered
        return error

    @property
    def code(self) -> str:
        return self.diagnostics[0].code

    @property
    def message(self) -> str:
        return self.diagnostics[0].message

    @property
    def line(self) -> int | None:
        return self.diagnostics[0].line

    @property
    def column(self) -> int | None:
        return self.diagnostics[0].column

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class HNDLWarning(UserWarning):
    """Something that resolves but is probably not what the author meant."""


def warn_caller(message: str) -> None:
    """Issue an `HNDLWarning` at the line of the user's code that called into HNDL."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hndl."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, HNDLWarning, stacklevel=level)


def excerpt(span: Span) -> tuple[str, str, str]:
    """Split a span's first line into the text before, inside and after it, shortened to fit a screen."""
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(span.text)
    before = span.text[:start]
    marked = span.text[start:end]
    after = span.text[end:]
    if len(span.text) > _QUOTED_WIDTH:
        if len(before) > 31:
            before = "…" + before[-30:]
        if len(marked) > 60:
            marked = marked[:60]
            after = "…"
        after = shorten(after, 20)
    return printable(before), printable(marked), printable(after)

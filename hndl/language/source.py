"""Config text, however it was saved, and positions in it."""

from __future__ import annotations

import bisect
import itertools
import json
import os
import re
from pathlib import Path

from ..errors import HNDLError, Span
from ..limits import Limits
from ..text import shorten, with_unix_lines

_PATH = re.compile(r"(?:[A-Za-z]:)?[^\n#=;\"]*\.(?:hndl|txt)", re.IGNORECASE)
_ESCAPED = re.compile(r"[\x00-\x1f]")


class FileContents(bytes):
    """A file's bytes, which remember where they came from, so that imports are looked for beside it."""

    path: Path


class Source:
    """Text with Unix line ends. Lines and columns are those of the text as it was given.

    Attributes:
        path: Its file, if it has one.
        name: What a message calls it when it is imported.
    """

    def __init__(self, text: str | bytes, limits: Limits) -> None:
        if not isinstance(text, str | bytes):
            remedy = "resolve_file reads a path, and resolve_callable traces a function"
            raise HNDLError("E_SYNTAX", f"the source is a {type(text).__name__}, not text", help=remedy)
        self.path = text.path if isinstance(text, FileContents) else None
        self.name = self.path.name if self.path else "this config"
        encoded = text if isinstance(text, bytes) else text[: limits.max_source_bytes + 1].encode(errors="replace")
        if len(encoded) > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "the source is too long")
        if isinstance(text, bytes):
            text = decode(text)
        text = text.encode(errors="surrogatepass").decode(errors="replace")  # a lone surrogate could not be saved
        self.text = with_unix_lines(text)
        if len(self.text) < 1000 and _PATH.fullmatch(path := self.text.strip()):
            remedy = "read a file with resolve_file or network_file"
            raise HNDLError("E_SYNTAX", f"{shorten(path, 200)} is a file's name, not a config's text", help=remedy)
        self.lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines[:-1])]

    def span(self, start: int, end: int) -> Span:
        """The span between two offsets."""
        line = last = bisect.bisect_right(self._starts, start)
        offset = self._starts[line - 1]
        text = self.lines[line - 1]
        if end > offset + len(text):
            last = bisect.bisect_right(self._starts, end)
        return Span(line, start - offset + 1, last, end - self._starts[last - 1] + 1, text)

    def quote(self, offset: int) -> str:
        """A note that says which line of an imported file something is on."""
        span = self.span(offset, offset)
        return f"in {self.name}, line {span.line}: {shorten(span.text.strip(), 100)}"

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def covered(self, span: Span) -> str:
        """The text inside a span."""
        return self.text[self.offset(span.line, span.column) : self.offset(span.end_line, span.end_column)]


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Other bytes become U+FFFD, which is harmless in a comment and refused in code."""
    # Like JSON, a config starts with an ASCII character, so the same test finds its encoding without a byte order mark.
    return data.decode(json.detect_encoding(data), errors="replace")


def located(data: bytes, path: Path) -> FileContents:
    contents = FileContents(data)
    contents.path = path
    return contents


def read_file(path: str | os.PathLike[str], limits: Limits) -> FileContents:
    """A file's bytes, or just enough of them to see that it is too long."""
    try:
        place = Path(path).expanduser().absolute()
        with place.open("rb") as file:
            return located(file.read(limits.max_source_bytes + 1), place)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last is for a ~name that is no user's
        raise _unreadable(str(path), error) from error


def _unreadable(path: str, error: Exception) -> HNDLError:
    reason = getattr(error, "strerror", None) or "it is not a path"
    if os.path.isdir(path):  # Windows says "Permission denied"
        reason = "it is a folder"
    has_suffix = path.lower().endswith(".hndl")
    if "(" in path and not has_suffix:
        remedy = "pass config text to resolve or network"
    elif has_suffix and _ESCAPED.search(path):
        remedy = 'a backslash in it became a control character; write the path with / or as a raw string, r"..."'
    else:
        remedy = f"paths start from {Path.cwd()}"
    return HNDLError("E_SYNTAX", f"cannot read {shorten(path, 200)}: {reason}", help=remedy)

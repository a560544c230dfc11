"""Config text, however it was saved, and positions in it."""

from __future__ import annotations

import bisect
import codecs
import itertools
import os
import re
from pathlib import Path

from ..errors import HNDLError, Span
from ..limits import Limits
from ..text import shorten, with_unix_lines

_PATH = re.compile(r"(?:[A-Za-z]:)?[^\n#=;\"]*\.(?:hndl|txt)", re.IGNORECASE)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Source:
    """Text with Unix line ends. Lines and columns are those of the text as it was given."""

    def __init__(self, text: str | bytes, limits: Limits) -> None:
        if not isinstance(text, str | bytes):
            remedy = "resolve_file reads a path, and resolve_callable traces a function"
            raise HNDLError("E_SYNTAX", f"the source is a {type(text).__name__}, not text", help=remedy)
        encoded = text if isinstance(text, bytes) else text[: limits.max_source_bytes + 1].encode(errors="replace")
        if len(encoded) > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "the source is too long")
        text = decode(text) if isinstance(text, bytes) else text.encode(errors="surrogatepass").decode(errors="replace")
        self.text = with_unix_lines(text)
        if len(self.text) < 1000 and _PATH.fullmatch(path := self.text.strip()):
            remedy = "read a file with resolve_file or network_file"
            raise HNDLError("E_SYNTAX", f"{shorten(path, 200)} is a file's name, not a config's text", help=remedy)
        self.lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines[:-1])]

    def span(self, start: int, end: int) -> Span:
        """The span between two offsets."""
        line = last = bisect.bisect_right(self._starts, start)
        offset, text = self._starts[line - 1], self.lines[line - 1]
        if end > offset + len(text):
            last = bisect.bisect_right(self._starts, end)
        return Span(line, start - offset + 1, last, end - self._starts[last - 1] + 1, text)

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def covered(self, span: Span) -> str:
        """The text inside a span."""
        return self.text[self.offset(span.line, span.column) : self.offset(span.end_line, span.end_column)]


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. Other bytes become U+FFFD, which is harmless in a comment and refused in code."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data.count(0) * 4 > len(data):  # UTF-16 without a byte order mark
        encoding = "utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le"
    return data.decode(encoding, errors="replace")


def read_file(path: str | os.PathLike[str], limits: Limits) -> bytes:
    """A file's bytes, or just enough of them to see that it is too long."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(limits.max_source_bytes + 1)
    except (OSError, ValueError, TypeError) as error:
        reason = getattr(error, "strerror", None) or "it is not a path"
        remedy = "pass config text to resolve or network" if "(" in str(path) else f"paths start from {Path.cwd()}"
        raise HNDLError("E_SYNTAX", f"cannot read {shorten(str(path), 200)}: {reason}", help=remedy) from error

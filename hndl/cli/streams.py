"""Standard output and error, whose encoding may lack what HNDL prints and whose reader may stop early."""

from __future__ import annotations

import codecs
import errno
import io
import os
import sys

_ERROR_HANDLER = "hndl.plain"
# Those that can stand in a table's cell or a diagram are one column wide, as the originals are.
_PLAIN = {
    **dict(zip("─│├┤┴┼╰╯●○", "-|++++++*o")),
    **dict(zip("×✗÷−–µ…", "xx/--u~")),
    "→": "->",
    "←": "<-",
}


def tolerate_any_encoding() -> None:
    """Redirected output on Windows has a code page without arrows, and a file's name may be no text at all."""
    codecs.register_error(_ERROR_HANDLER, _write_plainly)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def _write_plainly(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_PLAIN.get(character, "?") for character in lacking), error.end


def is_closed_pipe(error: OSError) -> bool:
    """As in `hndl show big.hndl | head`. Windows calls writing to a closed pipe an invalid argument."""
    if isinstance(error, BrokenPipeError):
        return True
    return sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None


def discard_output() -> None:
    """Or Python would flush, and complain, again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

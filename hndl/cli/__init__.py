"""The `hndl` command. Each subcommand imports what it needs, so that `--help` loads no PyTorch."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from ..errors import HNDLError
from .arguments import UsageError, parse

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The result is 0, or 1 if there is a problem to fix, or 2 if the command line is wrong."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may have no arrows, and a file's name may be no text
            stream.reconfigure(errors="replace")
    try:
        options = parse(sys.argv[1:] if argv is None else argv)
        status = importlib.import_module(f"{__name__}.{options.command}").run(options)
        sys.stdout.flush()
    except HNDLError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except ImportError as error:
        print(HNDLError("E_RUNTIME", f"a library does not load: {error}", help="run hndl doctor"), file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `hndl show big.hndl | head`; Python would flush, and complain, again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status

"""The `hndl` command. Each subcommand imports what it needs, so that `--help` loads no PyTorch."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from ..errors import HNDLError
from . import streams
from .arguments import UsageError, parse

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The result is 0, or 1 if there is a problem to fix, or 2 if the command line is wrong."""
    streams.tolerate_any_encoding()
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
    except OSError as error:
        if not streams.is_closed_pipe(error):
            raise
        streams.discard_output()
        return 141
    except KeyboardInterrupt:
        return 130
    return status

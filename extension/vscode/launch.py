"""Start `hndl lsp`, or with `--check` print whether this Python can: `ready`, `absent`, `other` or `incomplete`.

This is a script because `python -m hndl` would import from the working folder. Any Python 3 must be able to run it.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec


def state() -> str:
    """Nothing is imported, since a package called hndl may be another project's."""
    package = find_spec("hndl")
    if package is None:
        return "absent"
    if PathFinder.find_spec("lsp", list(package.submodule_search_locations or ())) is None:
        return "other"
    return "ready" if find_spec("pygls") else "incomplete"


if __name__ == "__main__":
    if "--check" in sys.argv:
        print(state())
    else:
        from hndl.cli import main

        sys.exit(main(["lsp"]))

"""`python -m hndl.docs [--check] [FOLDER]`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..registry import Registry
from .pages import index_page, operator_page

_NOTICE = "<!-- Written by `python -m hndl.docs` from hndl/operators/. Edit the declaration, not this page. -->\n\n"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m hndl.docs", description="Write the operator reference.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("docs/operators"), help="default: %(default)s")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    options = parser.parse_args(arguments)
    folder, registry = options.folder, Registry.builtins()
    if not folder.parent.is_dir():
        parser.error(f"there is no folder {folder.parent}; run this from the root of the checkout")

    pages = {"index": index_page(registry)} | {alias: operator_page(registry[alias], registry) for alias in registry}
    wanted = {folder / f"{name}.md": _NOTICE + page for name, page in pages.items()}
    present = {path: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}
    stale = [path for path, text in wanted.items() if present.get(path) != text]
    orphans = [path for path, text in present.items() if path not in wanted and text.startswith(_NOTICE)]
    if options.check:
        for path in (*stale, *orphans):
            print(f"{path} is out of date; run python -m hndl.docs", file=sys.stderr)
        return 1 if stale or orphans else 0
    folder.mkdir(exist_ok=True)
    for path in stale:
        path.write_text(wanted[path], encoding="utf-8", newline="\n")
        print(f"wrote {path}")
    for path in orphans:
        path.unlink()
        print(f"removed {path}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

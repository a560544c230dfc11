"""The text of a line of Python, and a short name for its file or its notebook cell."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
from pathlib import PurePath

from ...description import SourceLine
from ...text import shorten
from ...tracing.flow import Place

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_LONGEST_TEXT = 200


def source_line(file: str, line: int) -> SourceLine:
    """The text is empty if the source is not at hand, as for code that was given to `exec`."""
    return SourceLine(short_name(file), line, shorten(linecache.getline(file, line).strip(), _LONGEST_TEXT))


class SourceLines:
    """Looks each place up once."""

    def __init__(self) -> None:
        self._found: dict[Place | None, SourceLine | None] = {None: None}
        self._checked: set[str] = set()

    def __getitem__(self, place: Place | None) -> SourceLine | None:
        if place is not None and place not in self._found:
            if place.file not in self._checked:
                self._checked.add(place.file)
                linecache.checkcache(place.file)  # the file may have been edited and imported again
            self._found[place] = source_line(place.file, place.line)
        return self._found[place]


def is_installed(file: str) -> bool:
    """Whether it belongs to an installed package, which its user does not edit."""
    return _INSTALLED.match(file) is not None


def short_name(file: str) -> str:
    """A name that says nothing of this machine's folders, since it is saved with the notebook."""
    if number := notebook_cells().get(file):
        return f"In[{number}]"
    return _short_path(file, os.getcwd())


def notebook_cells() -> dict[str, int]:
    """The number of each cell that IPython has run, by the file name that its code was compiled under."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return getattr(getattr(shell, "compile", None), "_filename_map", {})


@functools.lru_cache(maxsize=1024)
def _short_path(file: str, folder: str) -> str:
    if installed := _INSTALLED.match(file):
        return file[installed.end() :].replace(os.sep, "/")
    path = PurePath(file)  # on Windows it ignores case, as of the drive's letter, and the kind of slash
    if path.is_relative_to(folder) and PurePath(folder).name:  # from the root, it would name all the folders
        return path.relative_to(folder).as_posix()
    return os.path.basename(file)

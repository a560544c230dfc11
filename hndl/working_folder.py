"""Where a config's relative paths start.

That is the process's working folder, except in the language server, whose documents are in many folders at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

_folders: ContextVar[Sequence[Path]] = ContextVar("working_folders", default=())


@contextlib.contextmanager
def working_in(folders: Sequence[Path]) -> Iterator[None]:
    """Inside, and on this thread only, the first folder is the working folder. Checkpoints are sought in all."""
    token = _folders.set(folders)
    try:
        yield
    finally:
        _folders.reset(token)


def working_folder() -> Path:
    folders = _folders.get()
    return folders[0] if folders else Path.cwd()


def from_working_folder(path: Path) -> Path:
    """The path as the process must write it to find the file."""
    candidates = [folder / path for folder in _folders.get()] or [path]
    return next((candidate for candidate in candidates if candidate.exists()), candidates[0])

"""Replace a file in one step, so that a kill or a full disk leaves the previous one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .errors import HNDLError


def path_of(path: object, function: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str):
        message = f"{function} takes the path of a file, not a {type(path).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass a string or a Path")
    if not text or "\0" in text:
        raise HNDLError("E_ARGUMENT", f"{text!r} is not a path", help="name a file")
    return Path(os.path.expanduser(text))


@contextlib.contextmanager
def replacing(path: Path, companions: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a path to write to. Once that is whole and on the disk, it and any file beside it take their places.

    `companions` are the endings of files that belong to the previous one. Those that are not written again are removed.
    """
    target = Path(os.path.realpath(path))  # a link stays, and what it points to is replaced
    if os.path.exists(target) and not os.path.isfile(target):
        what = "a folder" if os.path.isdir(target) else "not a regular file"
        raise HNDLError("E_ARGUMENT", f"{path} is {what}", help="name the file to write")
    if not os.path.isdir(target.parent):
        raise HNDLError("E_ARGUMENT", f"there is no folder {path.parent} for {path.name}", help="make it first")
    try:
        folder = Path(tempfile.mkdtemp(".partial", f".{target.name[:40]}.", target.parent))
        try:
            draft = folder / target.name
            draft.touch()
            mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
            yield draft
            files = sorted(folder.iterdir(), key=lambda file: file == draft)  # the main file last
            for file in files:
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
                with contextlib.suppress(OSError):  # some mounts have no permissions
                    file.chmod(mode)
            for file in files:
                os.replace(file, target.with_name(file.name))
            for name in {target.name + ending for ending in companions} - {file.name for file in files}:
                with contextlib.suppress(OSError):  # it is absent, or else only takes up room
                    target.with_name(name).unlink()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}"
        notes = ("the previous file is unchanged",) if os.path.exists(target) else ()
        remedy = "make room, check the permissions, or choose another folder"
        raise HNDLError("E_RESOURCE", message, notes=notes, help=remedy) from error
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        handle = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)

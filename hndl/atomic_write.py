"""Replace a file in one step, so that a kill or a full disk leaves the previous one whole."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .errors import HNDLError

_ON_WINDOWS = sys.platform == "win32"
_NOT_IN_WINDOWS_NAMES = re.compile(r'[<>:"|?*\x00-\x1f]')
_PAUSES = (0.01, 0.05, 0.2, 0.5)
"""Seconds between tries on Windows, where a virus scanner or the indexer holds each new file for a moment."""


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
    if _ON_WINDOWS:
        _check_windows_name(path)
    target = Path(os.path.realpath(path))  # a link stays, and what it points to is replaced
    if os.path.exists(target) and not os.path.isfile(target):
        what = "a folder" if os.path.isdir(target) else "not a regular file"
        raise HNDLError("E_ARGUMENT", f"{path} is {what}", help="name the file to write")
    if not os.path.isdir(target.parent):
        raise HNDLError("E_ARGUMENT", f"there is no folder {path.parent} for {path.name}", help="make it first")
    try:
        folder = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
        # On Windows a file keeps the permissions of the folder that it was made in, so that must not be private.
        folder.mkdir(0o777 if _ON_WINDOWS else 0o700)
        try:
            draft = folder / target.name
            draft.touch()
            mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
            yield draft
            files = sorted(folder.iterdir(), key=lambda file: file == draft)  # the main file last
            for file in files:
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
                if not _ON_WINDOWS:  # its only mode is read-only, which would keep a failed draft from being removed
                    with contextlib.suppress(OSError):  # some mounts have no permissions
                        file.chmod(mode)
            for file in files:
                _replace(file, target.with_name(file.name))
            for name in {target.name + ending for ending in companions} - {file.name for file in files}:
                with contextlib.suppress(OSError):  # it is absent, or else only takes up room
                    target.with_name(name).unlink()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}"
        notes = ("the previous file is unchanged",) if os.path.exists(target) else ()
        remedy = "make room, check the permissions, or choose another folder"
        if _ON_WINDOWS and isinstance(error, PermissionError) and os.path.exists(target):
            remedy = "close it in any program or kernel that has it open, check its permissions, or choose another name"
        raise HNDLError("E_RESOURCE", message, notes=notes, help=remedy) from error
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        handle = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _check_windows_name(path: Path) -> None:
    """A colon would even be accepted, as a hidden stream of another file."""
    found = _NOT_IN_WINDOWS_NAMES.search(str(path).removeprefix(path.drive))
    if not found:
        return
    message = f"{str(path)!r} has {found[0]!r}, which Windows does not allow in a name"
    if found[0].isprintable():
        raise HNDLError("E_ARGUMENT", message, help="leave it out, or write - in its place")
    raise HNDLError("E_ARGUMENT", message, help='write the path with / or as a raw string, r"..."')


def _replace(draft: Path, target: Path) -> None:
    for pause in _PAUSES if _ON_WINDOWS else ():
        try:
            return os.replace(draft, target)
        except PermissionError:
            time.sleep(pause)
    os.replace(draft, target)

"""The digests of files on disk, each worked out once."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .. import cache
from ..progress import bar_class
from ..state_dicts.reading import unreadable
from .change_time import change_time_ns
from .last_results import LastResults

_CLOCK_STEP = 2.0
"""Seconds within which a file can be written twice and keep its time stamps, on the coarsest file systems."""
_digests = LastResults()


class Stamp(NamedTuple):
    """What differs once a file has been written again."""

    path: str
    size: int
    inode: int
    modified: int
    changed: int


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
        return Stamp(str(path.resolve()), status.st_size, status.st_ino, status.st_mtime_ns, change_time_ns(path))
    except OSError as error:
        raise unreadable(path, error) from None


def digest_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    with bar_class(f"Checking {Path(file.name).name}")(total=os.fstat(file.fileno()).st_size) as bar:
        while block := file.read(2**22):
            digest.update(block)
            bar.update(len(block))
    return digest.hexdigest()


def file_digest(path: Path) -> str:
    """A file's SHA-256. An unchanged file is hashed once, since the solver asks often and weights are large."""
    stamp = stamp_of(path)

    def digest() -> str:
        try:
            just_written = time.time() - stamp.changed / 1e9 < _CLOCK_STEP
            return _hash(stamp.path) if just_written else _known_digest(stamp)
        except OSError as error:
            raise unreadable(path, error) from None

    return _digests.of(stamp, f"reading {path}", digest)


def forget() -> None:
    _digests.clear()
    _known_digest.cache_clear()


@functools.lru_cache(maxsize=1024)
def _known_digest(stamp: Stamp) -> str:
    if not (digest := cache.read(["digest", stamp])):
        digest = _hash(stamp.path)
        cache.write(["digest", stamp], digest)
    return digest


def _hash(path: str) -> str:
    with open(path, "rb") as file:
        return digest_of(file)

"""Weight files on disk: their digests, and the headers and tensors of safetensors files."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import torch

from .. import cache
from ..optional_imports import need
from ..progress import bar_class
from ..request import Refusal, gist, refuse
from .last_results import LastResults

Header = dict[str, tuple[int, ...]]
"""The shape of each stored tensor."""

_LONGEST_HEADER = 100_000_000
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
        return Stamp(str(path.resolve()), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> Refusal:
    return refuse(f"{path} cannot be read: {error.strerror or error}", "check the path and its permissions", "source")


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


def read_header(path: Path, remedy: str) -> Header:
    """The header of a safetensors file that is whole. `remedy` says how to get one that is."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(8)
            length = int.from_bytes(start, "little")
            text = file.read(length) if length <= _LONGEST_HEADER else b""
    except OSError as error:
        raise unreadable(path, error) from None
    if start == b"version ":
        raise refuse(f"{path} is a Git LFS pointer, not the weights", "run git lfs pull in its repository", "source")
    starts_like_a_header = text[:1] in (b"{", b"")
    if size < 8 or (starts_like_a_header and len(text) < length <= _LONGEST_HEADER):
        raise refuse(f"{path} is truncated: it ends inside its header", remedy, "source")
    try:
        entries = {name: entry for name, entry in json.loads(text).items() if name != "__metadata__"}
        whole = 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        header = {name: tuple(map(int, entry["shape"])) for name, entry in entries.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise refuse(f"{path} is not a safetensors file", remedy, "source") from None
    if size < whole:
        raise refuse(f"{path} is truncated: it has {size:,} of its {whole:,} bytes", remedy, "source")
    return header


def read_tensors(paths: Iterable[Path], remedy: str) -> dict[str, torch.Tensor]:
    """The tensors of safetensors files. They are mapped from the files, so copy whatever is to be kept."""
    safetensors = need("safetensors.torch")
    tensors = {}
    for path in paths:
        read_header(path, remedy)
        try:
            tensors.update(safetensors.load_file(path, device="cpu"))
        except Exception as error:
            raise refuse(f"{path} is damaged ({gist(error)})", remedy, "source") from error
    return tensors

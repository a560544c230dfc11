"""Read a file of weights, in safetensors' format or PyTorch's. The bytes decide which, not the file's name."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import torch

from ...isolation.modes import without_modes
from ...isolation.silence import warnings_ignored
from ...tracing.meta import META
from ..optional_imports import need
from ..request import Refusal, gist, refuse
from .formats import why_unreadable
from .unpickling import is_safetensors, unpickle

Contents: TypeAlias = Any
"""Whatever a file holds: a state dict, or containers that have some among other things."""

AGAIN = "copy or save it again"
_LONGEST_HEADER = 100_000_000
_DEEPEST_OUTLINE = 16
"""Deeper than a state dict is looked for. A pickled container may hold itself."""
_MAPPED_AT_ONCE = 2**25
"""How many bytes are copied from one mapping of a file, before it is closed to give its pages back."""


def unreadable(path: Path, error: OSError) -> Refusal:
    return refuse(f"{path} cannot be read: {error.strerror or error}", "check the path and its permissions", "source")


def read_outline(path: Path, again: str = AGAIN) -> Contents:
    """A file's contents, for their names and shapes only. `again` says how to get a file that is whole."""
    with _opened(path, again) as file:
        if _is_safetensors(path, file):
            entries = _header(path, file, again)
            return shapes_only({name: entry["shape"] for name, entry in entries.items() if name != "__metadata__"})
        return _checked(path, unpickle(str(path), mapped=True))


def read_contents(path: Path, again: str = AGAIN, *, mapped: bool = False) -> Contents:
    """A file's contents. They may be `mapped` only from a file that is never written again."""
    with _opened(path, again) as file:
        if not _is_safetensors(path, file):
            return _checked(path, unpickle(str(path) if mapped else file, mapped))
        _header(path, file, again)
        try:
            return need("safetensors.torch").load_file(path, device="cpu") if mapped else _copied(path)
        except need("safetensors").SafetensorError as error:
            raise refuse(f"{path} is damaged ({gist(error)})", again, "source") from error


def is_saved_model(path: Path) -> bool:
    """Whether `hndl.torch.save` wrote the file."""
    with _opened(path, AGAIN) as file:
        return _is_safetensors(path, file) and "hndl.plan" in (_header(path, file, AGAIN).get("__metadata__") or ())


def shapes_only(shapes: Mapping[str, Sequence[int]]) -> dict[str, torch.Tensor]:
    return {name: torch.empty(tuple(shape), device=META) for name, shape in shapes.items()}


def without_values(contents: Contents) -> Contents:
    """A copy with meta tensors, to be kept. An outline may be mapped, and Windows lets no one replace a mapped file."""
    copies: dict[tuple[int, int], Contents] = {}  # a pickle can name one container many times over

    def copied(value: Contents, depth: int) -> Contents:
        if isinstance(value, torch.Tensor):
            return torch.empty(value.shape, device=META)
        if not isinstance(value, Mapping | list | tuple):
            return value
        if depth > _DEEPEST_OUTLINE:
            return None
        key = (id(value), depth)
        if key in copies:
            return copies[key]
        if isinstance(value, Mapping):
            copies[key] = {name: copied(item, depth + 1) for name, item in value.items()}
        else:
            copies[key] = [copied(item, depth + 1) for item in value]
        return copies[key]

    with without_modes():
        return copied(contents, 0)


@contextlib.contextmanager
def _opened(path: Path, again: str) -> Iterator[BinaryIO]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    try:
        with file, warnings_ignored(), without_modes():
            yield file
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        raise why_unreadable(path, str(path), error, again) from error


def _is_safetensors(path: Path, file: BinaryIO) -> bool:
    start = file.read(9)
    file.seek(0)
    return is_safetensors(start) or (path.suffix == ".safetensors" and 0 < len(start) < 9)


def _header(path: Path, file: BinaryIO, again: str) -> dict[str, Any]:
    """The header of a safetensors file that is whole."""
    size = os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(8), "little")
    text = file.read(min(length, _LONGEST_HEADER))
    if size < 8 + length:
        raise refuse(f"{path} is truncated: it ends inside its header", again, "source")
    try:
        header = json.loads(text)
        ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
        whole = 8 + length + max(ends, default=0)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise refuse(f"{path} is not a safetensors file", again, "source") from None
    if size < whole:
        raise refuse(f"{path} is truncated: it has {size:,} of its {whole:,} bytes", again, "source")
    return header


def _copied(path: Path) -> dict[str, torch.Tensor]:
    """Copying all from one mapping would keep the weights in memory twice."""
    safe_open = need("safetensors").safe_open
    with safe_open(path, "pt") as file:
        waiting = list(file.keys())[::-1]
    tensors = {}
    while waiting:
        with safe_open(path, "pt") as file:
            copied = 0
            while waiting and copied < _MAPPED_AT_ONCE:
                name = waiting.pop()
                tensors[name] = file.get_tensor(name).clone()
                copied += tensors[name].nbytes
    return tensors


def _checked(path: Path, contents: Contents) -> Contents:
    if not isinstance(contents, Mapping | list | tuple):
        message = f"{path} holds a {type(contents).__name__}, not a state dict"
        raise refuse(message, "write it with torch.save(model.state_dict(), path)", "source")
    return contents

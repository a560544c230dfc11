"""The file of a saved model. docs/saving.md describes the format.

Checksums catch accidents; the rest is checked as if it had been forged.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from ...atomic_write import replacing
from ...errors import HNDLError
from ...plan.digest import checksum
from ...text import shorten
from ..state.construct import dtype_text
from ..state.slots import BUFFER, DERIVED, PARAMETER

FORMAT_VERSION = 1
EXTRA = "extra"
"""The kind of a tensor that a module's `get_extra_state` gave."""
EXTRA_STATE = "_extra_state"
"""What ends the name of such state, as in a state dict."""
_CHECKED = ("hndl.format_version", "hndl.plan", "hndl.source", "hndl.state")
_AGAIN = "restore the file from a copy, or save the model again"
_LONGEST_HEADER = 100_000_000


@dataclass(frozen=True)
class Record:
    """One tensor. It is stored under the first of its names."""

    names: list[str]
    kind: str
    dtype: str
    shape: list[int]
    requires_grad: bool
    crc32: int
    fetch: str | None = None
    """If it is left out, the name under which its checkpoint supplies it."""


@dataclass(frozen=True)
class State:
    """All that a model holds besides its plan and its tensors' values."""

    dtype: str
    """What the plan's dtype has been cast to."""
    tensors: list[Record]
    training: dict[str, bool]
    """The mode of the model, and of each module whose mode is not its parent's."""
    extra: dict[str, Any]
    """What `get_extra_state` gave, where that is not a tensor."""
    checkpoints: list[dict[str, Any]]
    versions: dict[str, str]


def crc_of(tensor: torch.Tensor) -> int:
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return zlib.crc32(flat.view(torch.uint8).numpy().data) if flat.numel() else 0


def write_archive(path: Path, plan: str, source: str, state: State, tensors: Mapping[str, torch.Tensor]) -> None:
    metadata = {
        "hndl.format_version": str(FORMAT_VERSION),
        "hndl.plan": plan,
        "hndl.source": source.encode(errors="replace").decode(),
        "hndl.state": json.dumps(asdict(state), separators=(",", ":")),
    }
    metadata |= {"hndl.checksum": checksum(metadata), "format": "pt"}
    with replacing(path) as draft:
        try:
            safetensors.torch.save_file(dict(tensors), draft, metadata)
            with safetensors.safe_open(draft, "pt"):  # never replace a good file with one that cannot be opened
                pass
        except safetensors.SafetensorError as error:
            raise OSError(str(error).rpartition("I/O error: ")[2]) from error


class Archive:
    """An open file whose metadata is intact."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path = path
        self._file = file
        metadata = file.metadata() or {}
        version = metadata.get("hndl.format_version")
        if version is None:
            remedy = "build the network and call load_state_dict, or name a checkpoint in pretrained(...)"
            raise HNDLError("E_SCHEMA", f"{path} holds tensors, but no HNDL plan", help=remedy)
        if version.isdecimal() and len(version) < 10 and int(version) > FORMAT_VERSION:
            message = f"{path} has format version {version}, but this HNDL reads up to {FORMAT_VERSION}"
            raise HNDLError("E_STATE_VERSION", message, help="upgrade HNDL")
        if checksum({key: metadata.get(key) for key in _CHECKED}) != metadata.get("hndl.checksum"):
            message = f"the metadata of {path} does not match its checksum: it was edited or damaged"
            raise HNDLError("E_INTEGRITY", message, help=_AGAIN)
        if version != "1" or not metadata.keys() >= {*_CHECKED}:
            raise self.malformed("its metadata is incomplete")
        self.plan: str = metadata["hndl.plan"]
        self.state = self._read_state(metadata["hndl.state"])
        listed = {record.names[0] for record in self.state.tensors if record.fetch is None}
        if odd := sorted(listed ^ set(file.keys())):
            fault = "lacks the tensor" if odd[0] in listed else "has an unlisted tensor"
            raise HNDLError("E_INTEGRITY", f"{path} {fault} {shorten(odd[0], 200)}", help=_AGAIN)

    def tensor(self, record: Record) -> torch.Tensor:
        """It may be mapped from the file, so copy what is to be kept."""
        tensor = self._file.get_tensor(record.names[0])
        found = dtype_text(tensor.dtype), list(tensor.shape)
        if found != (record.dtype, record.shape) or crc_of(tensor) != record.crc32:
            message = f"{record.names[0]} in {self.path} does not match its checksum: it was edited or damaged"
            raise HNDLError("E_INTEGRITY", message, help=_AGAIN)
        return tensor

    def malformed(self, what: str) -> HNDLError:
        return HNDLError("E_SCHEMA", f"{self.path} is malformed: {what}", help=_AGAIN)

    def _read_state(self, text: str) -> State:
        try:
            data = json.loads(text)
            state = State(**data | {"tensors": [Record(**item) for item in data["tensors"]]})
            names = [name for record in state.tensors for name in record.names]
            sound = (
                _dtype(state.dtype).is_floating_point
                and all(map(_is_sound, state.tensors))
                and len(set(names)) == len(names)
                and _all(state.training.values(), bool)
                and _all(state.versions.values(), str)
                and isinstance(state.extra, dict)
                and isinstance(state.checkpoints, list)
                and all(map(_is_sound_checkpoint, state.checkpoints))
            )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            sound = False
        if not sound:
            raise self.malformed("its list of tensors has the wrong form")
        return state


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(name)
    return dtype


def _all(values: Iterable[object], kind: type) -> bool:
    return all(type(value) is kind for value in values)


def _is_sound_checkpoint(record: dict[str, object]) -> bool:
    texts = (record["source"], record["revision"], record.get("operator", ""))
    return _all(texts, str) and isinstance(record["config"], dict | None)


def _is_sound(record: Record) -> bool:
    dtype = _dtype(record.dtype)
    return (
        _all((record.names, record.shape), list)
        and len(record.names) > 0
        and _all(record.names, str)
        and _all((*record.shape, record.crc32), int)
        and record.kind in (PARAMETER, BUFFER, DERIVED, EXTRA)
        and type(record.requires_grad) is bool
        and (dtype.is_floating_point or dtype.is_complex or not record.requires_grad)
        and (record.fetch is None or (record.fetch in record.names and record.kind in (PARAMETER, BUFFER)))
    )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """All is read through one handle, so a save that replaces the file meanwhile cannot mix two models."""
    if not os.path.isfile(path):
        if os.path.isdir(path):
            what = "is a folder"
        elif os.path.exists(path):
            what = "is not a file"
        else:
            what = "does not exist"
        raise HNDLError("E_ARGUMENT", f"{path} {what}", help="name a file that hndl.torch.save wrote")
    try:
        file = safetensors.safe_open(path, "pt", device="cpu")
    except (safetensors.SafetensorError, OSError, RuntimeError) as error:
        raise _unopenable(path) from error
    with file:
        yield Archive(path, file)


def _unopenable(path: Path) -> HNDLError:
    """Say what the file is instead."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(256)
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror or error}"
        return HNDLError("E_ARGUMENT", message, help="check the path and its permissions")
    # A safetensors file starts with the length of its JSON header, in 8 bytes.
    length = int.from_bytes(start[:8], "little")
    if start[8:9] in (b"{", b"") and length <= _LONGEST_HEADER:
        if size == 0:
            what = "is empty"
        elif size < 8 + length:
            what = "is cut short"
        else:
            what = "is cut short or damaged"
        return HNDLError("E_INTEGRITY", f"{path} {what}", help=f"{_AGAIN}; copy it as binary data, never as text")
    if start.startswith(b"version https://git-lfs"):
        what = "is a Git LFS pointer"
        remedy = "run git lfs pull in its repository"
    elif start.startswith((b"PK\x03\x04", b"\x80")):
        what = "is a zip archive or a pickle, as torch.save writes"
        remedy = "unpack it; or, if you trust it, open it with torch.load, which can run code"
    elif start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        what = "is compressed"
        remedy = "unpack it first"
    elif b'"hndl.plan"' in start and start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{"):
        what = "is a plan without weights"
        remedy = "use build(ResolvedPlan.from_json(text))"
    elif path.suffix == ".hndl":
        what = "is a config without weights"
        remedy = "use network_file"
    else:
        what = "is not a safetensors file"
        remedy = "name a file that hndl.torch.save wrote, copied as binary data"
    return HNDLError("E_SCHEMA", f"{path} {what}", help=remedy)

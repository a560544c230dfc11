"""Where the configuration and weights of a transformers or timm checkpoint are: on the Hub, or on disk."""

from __future__ import annotations

import fnmatch
import functools
import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import torch

from ...operator import Advice
from ...text import listing
from ...values import literal
from ..request import Refusal, Request, refuse
from . import hub
from .last_results import LastResults
from .source_names import SCHEME, hub_address, local_path
from .weights import Header, file_digest, read_header, read_tensors, stamp_of, unreadable

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PICKLES = (".bin", ".pth", ".pt", ".ckpt", ".pkl")
_PROCESSOR_FILES = (
    "tokenizer*",
    "vocab*",
    "merges.txt",
    "*.model",
    "*.spm",
    "bpe.codes",
    "special_tokens_map.json",
    "added_tokens.json",
    "*processor_config.json",
)
_MOST_REMOTE_HEADERS = 8
_LARGEST_JSON = 2**26
_RETRY_AFTER = 3.0
"""Seconds for which a failed request is remembered: one analysis asks many times, and must wait only once."""


@dataclass(frozen=True)
class Source(ABC):
    """A place that holds a checkpoint. A new kind of place is a subclass, which `locate` returns."""

    name: str
    revision: str
    config: dict[str, Any] = field(compare=False, repr=False)

    @abstractmethod
    def header(self) -> Header | None:
        """The stored tensors' shapes, or `None` if they cannot be known before the build."""

    @abstractmethod
    def tensors(self) -> dict[str, torch.Tensor]:
        """The weights, downloaded if need be."""

    @abstractmethod
    def download_bytes(self) -> int | None:
        """How much `tensors` would have to download, if that is known."""

    @abstractmethod
    def processor_folder(self) -> Path:
        """A folder with the tokenizer's and the image processor's files."""


@dataclass(frozen=True)
class HubSource(Source):
    files: dict[str, int | None] | None = field(compare=False, repr=False)

    def _listed(self) -> dict[str, int | None] | None:
        return self.files or hub.list_files(self.name, self.revision)

    def _fetch(self, filename: str) -> Path:
        return hub.fetch(self.name, self.revision, filename)

    def _weight_names(self, files: Collection[str] | None) -> list[str]:
        if files is None:
            files = [_INDEX if hub.cached(self.name, self.revision, _INDEX) else _WHOLE]
        return _weight_names(self.name, files, self._fetch) or _no_weights(self.name)

    def weight_files(self) -> list[str]:
        return self._weight_names(self._listed())

    def header(self) -> Header | None:
        return self._header

    @functools.cached_property
    def _header(self) -> Header | None:
        try:
            paths = {name: hub.cached(self.name, self.revision, name) for name in self._weight_names(self.files)}
            if list(paths.values()).count(None) > _MOST_REMOTE_HEADERS:
                return None
            header: Header = {}
            for name, path in paths.items():
                part = read_header(path, "") if path else hub.remote_header(self.name, self.revision, name)
                if part is None:
                    return None
                header |= part
        except Refusal:  # the build reports it
            return None
        return header

    def tensors(self) -> dict[str, torch.Tensor]:
        paths = [self._fetch(name) for name in self.weight_files()]
        remedy = f"delete it with: hf cache rm model/{self.name}; the next build downloads it again"
        return read_tensors(paths, remedy)

    def download_bytes(self) -> int | None:
        files = self._listed()
        absent = [name for name in self._weight_names(files) if not hub.cached(self.name, self.revision, name)]
        sizes = [(files or {}).get(name) for name in absent]
        return None if None in sizes else sum(size or 0 for size in sizes)

    def processor_folder(self) -> Path:
        for name in self._listed() or ():
            if "/" not in name and any(fnmatch.fnmatch(name, pattern) for pattern in _PROCESSOR_FILES):
                self._fetch(name)
        return self._fetch("config.json").parent


@dataclass(frozen=True)
class LocalSource(Source):
    folder: Path
    weights: tuple[Path, ...]

    _REMEDY = "copy or save it again"

    def header(self) -> Header | None:
        parts = [read_header(path, self._REMEDY) for path in self.weights]
        return {name: shape for part in parts for name, shape in part.items()} if parts else None

    def tensors(self) -> dict[str, torch.Tensor]:
        return read_tensors(self.weights or _no_weights(self.name), self._REMEDY)

    def download_bytes(self) -> int:
        return 0

    def processor_folder(self) -> Path:
        return self.folder


_failures: dict[tuple[str, str], tuple[float, Refusal]] = {}
_located = LastResults()


def locate(request: Request, revision: str | None = None) -> Source:
    """What the source names now, or, for a Hub source, at a recorded `revision`."""
    address = hub_address(request.source)
    if address is None:
        return _on_disk(request)
    if request.config:
        message = "config= is for a bare .safetensors file, but a Hub repository has its own config.json"
        raise refuse(message, "", "config", Advice("remove config=", arguments={"config": None}, likely=True))
    repo, written_revision = address
    wanted = (repo, revision or written_revision)
    return _located.of(wanted, f"reading {request.source}", lambda: _ask_hub(wanted))


def _ask_hub(address: tuple[str, str]) -> HubSource:
    until, failure = _failures.get(address, (0.0, None))
    if failure and time.monotonic() < until:
        raise failure
    try:
        return _on_hub(*address)
    except Refusal as error:
        for old in [key for key, (end, _) in list(_failures.items()) if end < time.monotonic()]:
            _failures.pop(old, None)
        _failures[address] = time.monotonic() + _RETRY_AFTER, error
        raise


def changed(request: Request, recorded: str, now: str) -> Refusal:
    """The error for a source that is not at the revision that a plan or a call has."""
    address = hub_address(request.source)
    if address is None:
        message = f"{request.source} has changed: its digest is {now}, but the revision asked for is {recorded}"
        remedy = "put the earlier files back, or resolve the source again, without revision=, to use these"
        return refuse(message, remedy, "revision", code="E_CONSTRAINT")
    pinned = f"{SCHEME}{address[0]}@{recorded}"
    message = f"{request.source} is at commit {now}, but the revision asked for is {recorded}"
    advice = Advice(f"write {literal(pinned)}", arguments={"source": pinned, "revision": None})
    remedy = f"to pin that revision, write the source as {literal(pinned)} and resolve it again"
    return refuse(message, remedy, "revision", advice, code="E_CONSTRAINT")


def forget() -> None:
    _failures.clear()
    _located.clear()
    _on_hub.cache_clear()


@functools.cache
def _on_hub(repo: str, revision: str) -> HubSource:
    path = hub.fetch(repo, revision, "config.json")
    commit = path.parent.name
    if commit != revision:
        return _on_hub(repo, commit)
    source = HubSource(repo, commit, _read_json(path, "source")[0], hub.list_files(repo, commit))
    if source.files is not None and _INDEX not in source.files:
        source._weight_names(source.files)  # refuses a repository with no usable weights, before anything is traced
    return source


def _on_disk(request: Request) -> LocalSource:
    path = local_path(request.source)
    if path.is_dir():
        config, weights = _files_in_folder(request, path)
    else:
        config = _config_of_file(request, path)
        weights = [path]
    if missing := [file for file in weights if not file.is_file()]:
        raise refuse(f"{missing[0]} is missing, or is not a file", "copy or save the checkpoint again", "source")
    key = (request.source, path.absolute(), config.absolute(), *map(stamp_of, (config, *weights)))
    return _located.of(key, f"reading {request.source}", lambda: _read_local(request, path, config, weights))


def _files_in_folder(request: Request, folder: Path) -> tuple[Path, list[Path]]:
    """The configuration and the weights."""
    config = local_path(request.config, "config") if request.config else folder / "config.json"
    if not config.exists():
        remedy = "name the folder that save_pretrained wrote, or give the configuration with config="
        raise refuse(f"the folder {request.source} has no config.json", remedy, "source")
    try:
        names = [file.name for file in folder.iterdir()]
    except OSError as error:
        raise unreadable(folder, error) from None
    return config, [folder / name for name in _weight_names(request.source, names, folder.joinpath)]


def _config_of_file(request: Request, path: Path) -> Path:
    if path.suffix == ".json":
        raise refuse(f"{request.source} holds no weights", "name the folder that it is in", "source")
    if path.suffix != ".safetensors":
        remedy = 'register its architecture with registry.pretrained_provider(name, build), and add provider="name"'
        raise refuse(f"{request.source} does not say which architecture its tensors belong to", remedy, "source")
    if request.config:
        return local_path(request.config, "config")
    beside = path.with_name("config.json")
    advice = []
    if beside.exists():
        advice.append(Advice(f"add config={literal(str(beside))}", arguments={"config": str(beside)}))
    message = f"{request.source} holds only tensors, which do not describe an architecture"
    raise refuse(message, "give its config.json with config=, or name the folder with both", "source", *advice)


def _read_local(request: Request, path: Path, config: Path, weights: list[Path]) -> LocalSource:
    data, text = _read_json(config, "config" if request.config else "source")
    # Fine-tuned copies share their configuration and their headers, so only the weights' bytes tell them apart.
    digest = hashlib.sha256(" ".join([hashlib.sha256(text).hexdigest(), *map(file_digest, weights)]).encode())
    folder = path if path.is_dir() else config.parent
    return LocalSource(request.source, digest.hexdigest(), data, folder.absolute(), tuple(map(Path.absolute, weights)))


def _weight_names(owner: str, files: Collection[str], fetch: Callable[[str], Path]) -> list[str]:
    if _WHOLE in files:
        return [_WHOLE]
    if _INDEX in files:
        shards = _read_json(fetch(_INDEX), "source")[0].get("weight_map")
        names = list(shards.values()) if isinstance(shards, dict) else []
        if not names or not all(isinstance(n, str) and Path(n).name == n and n.endswith(".safetensors") for n in names):
            raise refuse(f"{_INDEX} of {owner} does not list safetensors files beside it", "save it again", "source")
        return sorted(set(names))
    top = sorted(name for name in files if "/" not in name)
    safe = [name for name in top if name.endswith(".safetensors") and not name.startswith("adapter_")]
    if len(safe) > 1:
        remedy = "name one of the files as the source, and its configuration with config="
        raise refuse(f"{owner} has no {_WHOLE}, and no index for {listing(safe, most=3)}", remedy, "source")
    if not safe and (pickled := [name for name in top if name.endswith(_PICKLES) and name != "training_args.bin"]):
        message = f"{owner} has only pickled weights ({pickled[0]}), and reading a pickle can run code"
        remedy = "use a revision with safetensors weights, or, if you trust it, load it and call save_pretrained"
        raise refuse(message, remedy, "source")
    return safe


def _no_weights(owner: str) -> NoReturn:
    raise refuse(f"{owner} has no safetensors weights", f"a checkpoint needs {_WHOLE} beside config.json", "source")


def _read_json(path: Path, argument: str) -> tuple[dict[str, Any], bytes]:
    try:
        text = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_JSON else b""
        data = json.loads(text)
    except OSError as error:
        raise unreadable(path, error) from None
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith("{"):
            raise refuse(*_json_mistake(path, error), argument) from None
        data = None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise refuse(f"{path} is not a file with a JSON object", "it may be damaged: copy or save it again", argument)
    return data, text


def _json_mistake(path: Path, error: json.JSONDecodeError) -> tuple[str, str]:
    """The message and the remedy for a file that was probably edited by hand."""
    text = error.doc
    at = error.pos
    before = text[:at].rstrip()
    after = text[at:].lstrip()
    remedy = "correct it there, or copy or save the file again"
    if not after or error.msg.startswith("Unterminated"):
        remedy = "it seems to be cut short: copy or save it again"
    elif after.removeprefix(",").lstrip().startswith(("}", "]")) and "," in (before[-1:], after[0]):
        # Python 3.13 points at the comma, and earlier versions at the bracket after it.
        at = len(before) - 1 if before.endswith(",") else at
        remedy = "remove that comma: JSON allows none before a closing bracket"
    elif after.startswith(("//", "/*", "#")):
        remedy = "remove that comment: JSON has none"
    elif after.startswith(("'", "True", "False", "None")):
        remedy = "write it as JSON does, with double quotes, true, false and null"
    elif error.msg.startswith("Expecting ','"):
        remedy = "add the comma or the bracket that is missing before it"
    place = json.JSONDecodeError(error.msg, text, at)
    return f"{path} is not valid JSON at line {place.lineno}, column {place.colno}", remedy

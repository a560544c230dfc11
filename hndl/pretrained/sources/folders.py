"""A checkpoint's files, on disk or on the Hub. A new kind of place is a subclass of `Folder`."""

from __future__ import annotations

import contextlib
import copy
import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..request import Refusal, refuse
from ..state_dicts.reading import AGAIN, Contents, read_contents, read_outline, shapes_only, unreadable
from . import hub
from .digests import file_digest
from .json_files import read_json


@dataclass(frozen=True)
class Folder(ABC):
    """Files are named by their paths from here, with `/` between the steps."""

    name: str
    """What messages call it."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The files directly in it."""

    @abstractmethod
    def folders_with(self, name: str) -> list[str]:
        """The folders, one or two levels down, that have this file."""

    @abstractmethod
    def below(self, path: str) -> Folder:
        """A folder inside this one."""

    @abstractmethod
    def fetch(self, name: str) -> Path:
        """A file on this machine, downloaded if need be. A folder's files are put side by side."""

    @abstractmethod
    def outline(self, name: str) -> Contents | None:
        """The names and shapes in a file of weights, or `None` if they cannot be known without downloading it."""

    @abstractmethod
    def contents(self, name: str) -> Contents:
        """What a file of weights holds. The tensors stay as they are, whatever becomes of the file."""

    @abstractmethod
    def digest(self, name: str) -> str:
        """What a file adds to the revision: nothing, where a commit already says which file it is."""

    def download_bytes(self, name: str) -> int | None:
        """How much `fetch` would have to download, if that is known."""
        return 0

    def check_listing(self) -> None:  # noqa: B027
        """Raise the reason why `names` may be incomplete, if any. Call it before saying that a file is absent."""

    def json(self, name: str, kind: type = dict) -> Any:
        """A JSON file's object or list, which is empty if there is no such file."""
        return read_json(self.fetch(name), kind=kind) if self.has(name) else kind()


@dataclass(frozen=True)
class LocalFolder(Folder):
    path: Path

    def has(self, name: str) -> bool:
        """A broken link counts, so that it is reported and not passed over."""
        file = self.path / name
        with contextlib.suppress(OSError, ValueError):
            return file.exists() or file.is_symlink()
        return False

    def names(self) -> list[str]:
        try:
            return sorted(file.name for file in self.path.iterdir() if not file.is_dir())
        except OSError as error:
            raise unreadable(self.path, error) from None

    def folders_with(self, name: str) -> list[str]:
        files = list(self.path.glob(f"*/{name}")) or self.path.glob(f"*/*/{name}")
        return [file.parent.relative_to(self.path).as_posix() for file in files]

    def below(self, path: str) -> LocalFolder:
        return LocalFolder(posixpath.normpath(f"{self.name}/{path}"), self.path / path) if path else self

    def fetch(self, name: str) -> Path:
        file = self.path / name
        if not file.is_file():
            raise refuse(f"{file} is missing, or is not a file", "copy or save the checkpoint again", "source")
        return file

    def outline(self, name: str) -> Contents:
        return read_outline(self.fetch(name))

    def contents(self, name: str) -> Contents:
        return read_contents(self.fetch(name), AGAIN)

    def digest(self, name: str) -> str:
        return file_digest(self.fetch(name))


@dataclass(frozen=True)
class HubFolder(Folder):
    repo: str
    commit: str
    prefix: str = ""
    """The subfolder with a closing `/`, or nothing at the top."""

    @property
    def failure(self) -> Refusal | None:
        """Why there is no list of its files. A mirror may serve files but no list, and the cache may have enough."""
        files = hub.list_files(self.repo, self.commit)
        return files if isinstance(files, Refusal) else None

    def _sizes(self) -> dict[str, int | None]:
        """By path from here. Without a list, the files are those in the cache."""
        files = hub.list_files(self.repo, self.commit)
        if isinstance(files, Refusal):
            files = dict.fromkeys(hub.cached_files(self.repo, self.commit))
        return {name.removeprefix(self.prefix): size for name, size in files.items() if name.startswith(self.prefix)}

    def check_listing(self) -> None:
        if failure := self.failure:
            raise copy.copy(failure)

    def has(self, name: str) -> bool:
        return name in self._sizes() or (bool(self.failure) and hub.serves(self.repo, self.commit, self.prefix + name))

    def names(self) -> list[str]:
        return sorted(name for name in self._sizes() if "/" not in name)

    def folders_with(self, name: str) -> list[str]:
        return [posixpath.dirname(path) for path in self._sizes() if path.endswith(f"/{name}") and path.count("/") < 3]

    def below(self, path: str) -> HubFolder:
        inner = posixpath.normpath(f"/{self.prefix}{path}").strip("/")
        return replace(self, name=f"{self.repo}/{inner}".rstrip("/"), prefix=f"{inner}/" if inner else "")

    def fetch(self, name: str) -> Path:
        return hub.fetch(self.repo, self.commit, self.prefix + name)

    def _cached(self, name: str) -> Path | None:
        return hub.cached(self.repo, self.commit, self.prefix + name)

    def outline(self, name: str) -> Contents | None:
        if path := self._cached(name):
            with contextlib.suppress(Refusal):  # the build reports it
                return read_outline(path)
        elif name.endswith(".safetensors"):
            shapes = hub.remote_header(self.repo, self.commit, self.prefix + name)
            return None if shapes is None else shapes_only(shapes)
        return None

    def contents(self, name: str) -> Contents:
        path = self.fetch(name)
        again = f"delete it with: hf cache rm model/{self.repo}; the next build downloads it again"
        # The cache names a file after its contents, and never writes to it again.
        contents = read_contents(path, again, mapped=True)
        if not hub.is_intact(path):
            raise refuse(
                f"{path} is damaged: it does not have the digest that the Hub gave", again, "source", code="E_INTEGRITY"
            )
        return contents

    def digest(self, name: str) -> str:
        return ""

    def download_bytes(self, name: str) -> int | None:
        return 0 if self._cached(name) else self._sizes().get(name)

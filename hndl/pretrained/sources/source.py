"""A transformers or timm checkpoint at one revision: its configuration, and how to get the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, NoReturn

from ...caching import cached_property
from ..request import refuse
from ..state_dicts.reading import Contents, without_values
from ..state_dicts.unpickling import joined
from .folders import Folder
from .processor_files import separator_id
from .sentence_files import SentenceSettings
from .weight_files import explain_no_weights

ADAPTER = "adapter"
"""In `FolderSource.parts`, the adapter's file. The other keys are the paths of sentence-transformers' modules."""
_MOST_REMOTE_HEADERS = 8


@dataclass(frozen=True)
class Extras:
    """What the files beside `config.json` add to the module. A saved model holds it, as JSON."""

    adapter: dict[str, Any] | None = None
    """peft's configuration."""
    labels: int | None = None
    """The number of classes, if the adapter brings a classifier."""
    sentence: SentenceSettings | None = None

    def to_data(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Extras:
        sentence = SentenceSettings(**data["sentence"]) if "sentence" in data else None
        return cls(data.get("adapter"), data.get("labels"), sentence)


@dataclass(frozen=True)
class Source(ABC):
    name: str
    revision: str
    identity: str
    """It differs whenever the rest does, since checkpoints are cached by their source."""
    config: dict[str, Any] = field(compare=False, repr=False)
    extras: Extras = field(compare=False, repr=False)

    @abstractmethod
    def outline(self) -> Contents | None:
        """The names and shapes of the weights, or `None` if they cannot be known before the build."""

    @abstractmethod
    def contents(self) -> Contents:
        """The weights, downloaded if need be. A module may keep the tensors."""

    @abstractmethod
    def part(self, name: str) -> Contents | None:
        """The weights of the adapter or of a module after the transformer, or `None` if the caller will set them."""

    @abstractmethod
    def processor_folders(self) -> Sequence[Folder]:
        """Where to look for the tokenizer, or the image or audio settings."""

    @property
    def may_be_nested(self) -> bool:
        """Whether the contents are a file's, and not the module's own state dict."""
        return True

    def separator_id(self) -> int | None:
        """The id of the token between the two texts of a pair."""
        return separator_id(self.processor_folders())


class File(NamedTuple):
    folder: Folder
    name: str


@dataclass(frozen=True)
class FolderSource(Source):
    folder: Folder = field(compare=False)
    """The one that the call names."""
    weights: tuple[File, ...] = field(compare=False)
    parts: Mapping[str, File] = field(compare=False)
    lookups: tuple[Folder, ...] = field(compare=False)

    def outline(self) -> Contents | None:
        return self._outline

    @cached_property
    def _outline(self) -> Contents | None:
        to_download = [file for file in self.weights if file.folder.download_bytes(file.name) != 0]
        if not self.weights or len(to_download) > _MOST_REMOTE_HEADERS:
            return None
        shards = [folder.outline(name) for folder, name in self.weights]
        return None if any(shard is None for shard in shards) else without_values(joined(shards))

    def contents(self) -> Contents:
        return joined([folder.contents(name) for folder, name in self.weights or self._no_weights()])

    def _no_weights(self) -> NoReturn:
        explain_no_weights(self.folder)
        remedy = "a checkpoint needs model.safetensors or pytorch_model.bin beside config.json"
        raise refuse(f"{self.name} has no weights", remedy, "source")

    def part(self, name: str) -> Contents:
        folder, file = self.parts[name]
        return folder.contents(file)

    def processor_folders(self) -> Sequence[Folder]:
        return self.lookups

    def download_bytes(self) -> int | None:
        """How much a build would have to download, if that is known."""
        files = [*(self.weights or self._no_weights()), *self.parts.values()]
        sizes = [folder.download_bytes(name) for folder, name in files]
        return None if None in sizes else sum(size or 0 for size in sizes)

"""Load a checkpoint's tokenizer, or its image or audio settings, from its files."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import HNDLError
from ..optional_imports import need, quiet
from ..request import gist, refuse
from .folders import Folder


class Kind(NamedTuple):
    """One kind of processor."""

    auto_class: str
    noun: str
    files: tuple[str, ...]
    """The usual names, which are asked for one by one where the Hub gives no list."""
    patterns: tuple[str, ...] = ()


_SETTINGS = ("preprocessor_config.json", "processor_config.json")
TOKENIZER = Kind(
    "AutoTokenizer",
    "tokenizer",
    ("tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json"),
    ("tokenizer*", "vocab*", "merges.txt", "*.model", "*.spm", "tekken.json"),
)
IMAGE_SETTINGS = Kind("AutoImageProcessor", "image settings", _SETTINGS)
AUDIO_SETTINGS = Kind("AutoFeatureExtractor", "audio settings", _SETTINGS)
_VOCABULARIES = ("tokenizer.json", "vocab*", "*.model", "*.spm", "tekken.json")

_loaded: dict[tuple[Path, Kind], tuple[object, Any]] = {}
"""By folder and kind: the stamps of the folder's files, and the processor that was loaded from them."""


def load_processor(folders: Sequence[Folder], kind: Kind, config: Mapping[str, Any]) -> Any:
    """The processor from the first of these folders that has one."""
    for folder in folders:
        if names := _files_of(folder, kind, config):
            return _load(folder, names, kind, config)
    folders[0].check_listing()
    remedy = "save its files beside config.json, or make the tensor"
    raise refuse(f"{folders[0].name} comes with no {kind.noun}", remedy)


def _files_of(folder: Folder, kind: Kind, config: Mapping[str, Any]) -> list[str]:
    """The files to load it from, or none if they are not enough."""
    names = [name for name in kind.files if folder.has(name)]
    if kind != TOKENIZER:
        if not names and "pretrained_cfg" in config and folder.has("config.json"):
            return ["config.json"]
        return names
    names += [name for name in folder.names() if _matches(name, kind.patterns)]
    own = _vocabulary_files(folder, config)
    vocabularies = [name for name in own or () if folder.has(name)]
    # Given no vocabulary, transformers makes a tokenizer that maps every word to the unknown token.
    needs_none = own == [] and bool(names or config.get("tokenizer_class"))
    if not (needs_none or vocabularies or any(_matches(name, _VOCABULARIES) for name in names)):
        return []
    return [*names, *vocabularies] or ["config.json"]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _vocabulary_files(folder: Folder, config: Mapping[str, Any]) -> list[str] | None:
    """The files that the tokenizer's class reads, or `None` if the class is not known. One of bytes reads none."""
    auto = need("transformers.models.auto.tokenization_auto")
    declared = folder.json("tokenizer_config.json").get("tokenizer_class") or config.get("tokenizer_class")
    with contextlib.suppress(Exception), quiet():  # loading it will say what is wrong
        cls = auto.tokenizer_class_from_name(declared or auto.TOKENIZER_MAPPING_NAMES[config["model_type"]])
        return [name for name in cls.vocab_files_names.values() if name != "tokenizer_config.json"]
    return None


def _load(folder: Folder, names: Sequence[str], kind: Kind, config: Mapping[str, Any]) -> Any:
    place = [folder.fetch(name) for name in names][0].parent
    stamp = sorted((path.name, path.stat().st_mtime_ns) for path in place.iterdir() if path.is_file())
    if _loaded.get((place, kind), (None,))[0] != stamp:
        try:
            cls = getattr(need("transformers"), kind.auto_class)
            with quiet():
                _loaded[place, kind] = stamp, cls.from_pretrained(place, trust_remote_code=False)
        except HNDLError:
            raise
        except Exception as error:
            message = f"the {kind.noun} of {folder.name} cannot be loaded ({gist(error)})"
            raise refuse(message, "install what it needs, or make the tensor yourself") from error
    return _loaded[place, kind][1]


def separator_id(folders: Sequence[Folder]) -> int | None:
    """The id of the token between two texts. Loading the tokenizer for it would double the time of a small build."""
    with contextlib.suppress(HNDLError, OSError, LookupError, TypeError, ValueError, AttributeError):
        for folder in folders:
            settings = folder.json("tokenizer_config.json")
            token = settings.get("sep_token") or "[SEP]"
            if isinstance(token, dict):
                token = token["content"]
            for number, content in _special_tokens(folder, settings):
                if content == token:
                    return number
    return None


def _special_tokens(folder: Folder, settings: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Ids with their tokens, from the smallest file on."""
    for number, added in settings.get("added_tokens_decoder", {}).items():
        yield int(number), added["content"]
    if folder.has("vocab.txt"):
        with folder.fetch("vocab.txt").open(encoding="utf-8") as lines:
            yield from enumerate(line.rstrip("\n") for line in lines)
    for added in folder.json("tokenizer.json").get("added_tokens", ()):
        yield added["id"], added["content"]

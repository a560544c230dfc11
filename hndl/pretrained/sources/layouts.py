"""Make out what a folder holds: a plain checkpoint, a sentence-transformers model, an adapter, or several below it."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ...operator import Advice
from ...spelling import closest
from ...text import listing
from ...values import literal
from ..cache import fingerprint
from ..optional_imports import need
from ..request import Refusal, Request, is_inside, refuse
from .adapter_files import ADAPTER_CONFIG, adapter_weights, base_source, count_labels, read_adapter_config
from .folders import Folder, HubFolder, LocalFolder
from .hub import Unreachable
from .json_files import read_json
from .sentence_files import (
    MODULES,
    WITH_WEIGHTS,
    SentenceSettings,
    read_sentence_settings,
    refusal_of,
    transformer_path,
)
from .source import ADAPTER, Extras, File, FolderSource
from .weight_files import explain_no_weights, weight_files

CONFIG = "config.json"
MARKERS = (CONFIG, ADAPTER_CONFIG, MODULES)
"""A folder with one of these files holds a checkpoint."""
BASE_SEPARATOR = "+"
"""In the revision of an adapter that names its base, it stands between the adapter's and the base's."""
_MOST_OFFERED = 6


def in_folder(
    request: Request, top: Folder, config_file: Path | None, open_base: Callable[[str], FolderSource]
) -> FolderSource:
    """The checkpoint that a call names in `top`. `open_base` gives the one that an adapter belongs on."""
    folder = top.below(request.subfolder)
    if not config_file and not any(map(folder.has, MARKERS)):
        no_checkpoint(top, request.subfolder)
    is_nested = not config_file and not folder.has(CONFIG) and folder.has(MODULES)
    transformer = folder.below(transformer_path(folder)) if is_nested else folder

    if not transformer.has(ADAPTER_CONFIG):
        source = _plain(transformer, config_file)
    else:
        source = _adapted(transformer, config_file, open_base)
    source = replace(source, name=folder.name, folder=folder, lookups=(*source.lookups, *_tokenizers(top, request)))
    return _with_sentence_modules(request, source, transformer)


def bare_file(request: Request, path: Path, config_file: Path) -> FolderSource:
    folder = LocalFolder(str(path.parent), path.parent.absolute())
    config = read_json(config_file, "config")
    revision = local_revision(config_file, folder, [path.name])
    return FolderSource(
        name=request.source,
        revision=revision,
        identity=str(path.absolute()),
        config=config,
        extras=Extras(),
        folder=folder,
        weights=(File(folder, path.name),),
        parts={},
        lookups=(LocalFolder(request.source, config_file.parent.absolute()),),
    )


def local_revision(config_file: Path, folder: Folder, weights: Sequence[str]) -> str:
    """Fine-tuned copies share their configuration and their headers, so only the weights' bytes tell them apart."""
    return _digest_of(hashlib.sha256(config_file.read_bytes()).hexdigest(), *map(folder.digest, weights))


def _digest_of(*digests: str) -> str:
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def _plain(folder: Folder, config_file: Path | None) -> FolderSource:
    argument = "config" if config_file else "source"
    config_file = config_file or folder.fetch(CONFIG)
    config = _for_this_version(folder, read_json(config_file, argument))
    weights = weight_files(folder, config)
    if not weights:  # a configuration alone can still be resolved
        with contextlib.suppress(Unreachable):
            explain_no_weights(folder)
    return FolderSource(
        name=folder.name,
        revision=folder.commit if isinstance(folder, HubFolder) else local_revision(config_file, folder, weights),
        identity=repr((folder, weights)),
        config=config,
        extras=Extras(),
        folder=folder,
        weights=tuple(File(folder, name) for name in weights),
        parts={},
        lookups=(folder,),
    )


def _for_this_version(folder: Folder, config: dict[str, Any]) -> dict[str, Any]:
    """A configuration may list others, each for the releases of transformers from some version on."""
    others = config.get("configuration_files")
    if not isinstance(others, list) or not all(isinstance(name, str) and is_inside(name) for name in others):
        return config
    name = need("transformers.configuration_utils").get_configuration_file(others)
    return config if name == CONFIG else read_json(folder.fetch(name))


def _adapted(folder: Folder, config_file: Path | None, open_base: Callable[[str], FolderSource]) -> FolderSource:
    """As in transformers, the base is in the same folder if that is on disk and has one, and otherwise is named."""
    adapter = read_adapter_config(folder)
    file = adapter_weights(folder)
    own = _plain(folder, config_file) if config_file or folder.has(CONFIG) else None
    files_digest = _digest_of(fingerprint(adapter), folder.digest(file), own.revision if own else "")

    if own and own.weights and isinstance(folder, LocalFolder):
        source = replace(own, revision=files_digest)
    else:
        base = open_base(base_source(folder, adapter))
        revision = folder.commit if isinstance(folder, HubFolder) else files_digest
        source = replace(
            base,
            revision=revision + BASE_SEPARATOR + base.revision,
            identity=repr(folder) + base.identity,
            config=own.config if own and not own.weights else base.config,
            lookups=(folder, *base.lookups),
        )
    return replace(source, extras=Extras(adapter, count_labels(folder, adapter)), parts={ADAPTER: File(folder, file)})


def _tokenizers(top: Folder, request: Request) -> list[Folder]:
    """A diffusion pipeline keeps the tokenizer of `text_encoder_2` in `tokenizer_2`, beside it."""
    beside = re.sub(r"text_encoder(?=(_\d+)?$)", "tokenizer", request.subfolder.rstrip("/"))
    folder = top.below(beside)
    return [folder] if beside != request.subfolder.rstrip("/") and folder.has("tokenizer_config.json") else []


def _with_sentence_modules(request: Request, source: FolderSource, transformer: Folder) -> FolderSource:
    folder = source.folder
    try:
        settings = read_sentence_settings(folder, transformer, source.config)
    except Refusal as refusal:
        if request.wants_sentence:
            raise
        settings = SentenceSettings([], problem=refusal.message)
    if settings is None:
        return source
    extras = replace(source.extras, sentence=settings)
    source = replace(source, extras=extras, identity=source.identity + fingerprint(extras.to_data()))
    if not request.wants_sentence:
        return source
    if settings.problem:
        raise refusal_of(source.name, settings)

    files = {}
    for module in settings.modules:
        if module["kind"] in WITH_WEIGHTS:
            inner = folder.below(module["path"])
            name, *_ = weight_files(inner, {}) or ["model.safetensors"]
            files[module["path"]] = File(inner, name)
    source = replace(source, parts={**source.parts, **files})
    if isinstance(folder, HubFolder):
        return source
    # Only this output depends on those files. For the others, the revision stays what earlier releases recorded.
    own, separator, base = source.revision.partition(BASE_SEPARATOR)
    digests = [inner.digest(name) for inner, name in files.values()]
    return replace(source, revision=_digest_of(own, fingerprint(extras.to_data()), *digests) + separator + base)


def checkpoints_below(folder: Folder) -> list[str]:
    """The subfolders that hold a checkpoint, with `checkpoint-1000` before `checkpoint-500`."""
    paths = {path for marker in MARKERS for path in folder.folders_with(marker)}
    outermost = [path for path in paths if path.rpartition("/")[0] not in paths]
    return sorted(outermost, key=lambda path: (re.sub(r"\d+", "", path), [-int(n) for n in re.findall(r"\d+", path)]))


def readable_below(top: Folder) -> list[str]:
    """Those of `checkpoints_below` that have weights, leaving out the modules of a sentence-transformers model."""
    readable = []
    for path in checkpoints_below(top):
        folder = top.below(path)
        with contextlib.suppress(Refusal):
            is_model = not {"model_type", "architecture"}.isdisjoint(config := folder.json(CONFIG))
            if folder.has(ADAPTER_CONFIG) or folder.has(MODULES) or (is_model and weight_files(folder, config)):
                readable.append(path)
    return readable


def no_checkpoint(top: Folder, subfolder: str) -> NoReturn:
    top.check_listing()
    place = "repository" if isinstance(top, HubFolder) else "folder"
    problem = f"the {place} {top.name} has no {CONFIG}" + (f" in {subfolder}" if subfolder else "")
    argument = "subfolder" if subfolder else "source"
    below = readable_below(top) or checkpoints_below(top)
    if below:
        meant = closest(subfolder, below) if subfolder else None
        offered = [meant] if meant else below[:_MOST_OFFERED]
        advice = [Advice(f"write subfolder={literal(path)}", arguments={"subfolder": path}) for path in offered]
        message = f"{problem}, but holds checkpoints further down: {listing(below)}"
        raise refuse(message, "choose one with subfolder=", argument, *advice)
    if subfolder and any(map(top.has, MARKERS)):
        advice = [Advice("remove subfolder=", arguments={"subfolder": None})]
        raise refuse(problem, "its checkpoint is at the top", argument, *advice)
    if isinstance(top, HubFolder):
        raise refuse(problem, "choose a transformers or timm checkpoint, with config.json and weights", argument)
    if not subfolder:
        explain_no_weights(top)
    raise refuse(
        problem, "name the folder that save_pretrained wrote, or give the configuration with config=", argument
    )

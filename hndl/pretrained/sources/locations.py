"""Find what a call's `source` names, on the Hub or on disk, now or at a recorded revision."""

from __future__ import annotations

import contextlib
import functools
import time
from dataclasses import replace
from pathlib import Path

from ...operator import Advice
from ...values import literal
from ..request import SENTENCE, Refusal, Request, refuse
from . import hub
from .digests import Stamp, stamp_of
from .folders import Folder, HubFolder, LocalFolder
from .last_results import LastResults
from .layouts import BASE_SEPARATOR, CONFIG, MARKERS, bare_file, in_folder, local_revision, no_checkpoint
from .source import FolderSource
from .source_names import SCHEME, hub_address, local_path
from .weight_files import release_1_files

_WATCHED = (".json", ".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".tar")
"""The editor reads a folder again once one of these files has changed. A training run's log does not count."""

_failures: dict[tuple[Request, str], tuple[float, Refusal]] = {}
_located = LastResults()


def locate(request: Request, revision: str | None = None) -> FolderSource:
    """What the source names now or, as far as it is on the Hub, at a recorded `revision`."""
    # Only these arguments matter here, so calls that differ in others share the answer.
    output = SENTENCE if request.wants_sentence else ""
    place = Request(request.source, output, config=request.config, subfolder=request.subfolder)
    address = hub_address(place.source)
    if address is None:
        return _on_disk(place, revision or "")
    if place.config:
        message = "config= is for a bare file of weights, but a Hub repository has its own config.json"
        raise refuse(message, "", "config", Advice("remove config=", arguments={"config": None}, likely=True))
    wanted = (replace(place, source=SCHEME + address[0]), revision or address[1])
    return _located.of(wanted, f"reading {place.source}", lambda: _ask_hub(wanted))


def recorded(request: Request, revision: str) -> FolderSource:
    """The source of a resolved node, wherever its branch points today."""
    return at_revision(locate(request, revision), request, revision)


def top_folder(source: str) -> Folder | None:
    """The folder or the repository that a source names, even if it has checkpoints only further down."""
    address = hub_address(source)
    if address is None:
        path = local_path(source)
        return LocalFolder(source, path.absolute()) if path.is_dir() else None
    try:
        return _hub_folder(*address, "")
    except Refusal as refusal:
        if not refusal.advice or "subfolder" not in refusal.advice[0].arguments:
            raise
        return _hub_folder(*address, refusal.advice[0].arguments["subfolder"])


def at_revision(source: FolderSource, request: Request, revision: str) -> FolderSource:
    """The source, if it is at the revision that a plan or a call has."""
    if revision == source.revision:
        return source
    key = ("release 1", source)
    if revision == _located.of(key, f"reading {request.source}", lambda: _release_1_revision(source, request)):
        return replace(source, revision=revision, identity=source.identity + source.revision)
    raise changed(request, revision, source.revision)


def forget() -> None:
    hub.forget()
    _failures.clear()
    _located.clear()
    _on_hub.cache_clear()
    _hub_folder.cache_clear()


def _release_1_revision(source: FolderSource, request: Request) -> str | None:
    """The first release overlooked adapters, and took other weights than transformers from some folders."""
    folder = source.folder
    if isinstance(folder, LocalFolder) and not local_path(request.source).is_file() and not request.wants_sentence:
        with contextlib.suppress(Refusal):
            config = local_path(request.config) if request.config else folder.fetch(CONFIG)
            return local_revision(config, folder, release_1_files(folder))
    elif isinstance(folder, HubFolder):
        return folder.commit
    return None


def changed(request: Request, recorded: str, now: str) -> Refusal:
    address = hub_address(request.source)
    own, _, base = recorded.partition(BASE_SEPARATOR)
    if base and now.startswith(own + BASE_SEPARATOR):
        message = f"the checkpoint that the adapter {request.source} belongs on has changed since it was at {base}"
        remedy = "put the earlier one back, or resolve the source again, without revision=, to use this one"
        return refuse(message, remedy, "revision", code="E_CONSTRAINT")
    if address is None:
        message = f"{request.source} has changed: its digest is {now}, but the revision asked for is {recorded}"
        remedy = "put the earlier files back, or resolve the source again, without revision=, to use these"
        return refuse(message, remedy, "revision", code="E_CONSTRAINT")
    pinned = f"{SCHEME}{address[0]}@{own}"
    message = f"{request.source} is at commit {now}, but the revision asked for is {recorded}"
    advice = Advice(f"write {literal(pinned)}", arguments={"source": pinned, "revision": None})
    remedy = f"to pin that revision, write the source as {literal(pinned)} and resolve it again"
    return refuse(message, remedy, "revision", advice, code="E_CONSTRAINT")


def _refuse_second_adapter(source: str) -> FolderSource:
    message = "this adapter belongs on a checkpoint that has an adapter itself"
    raise refuse(message, "merge that one with peft's merge_and_unload, and save the result as the base", "source")


def _open_base(revision: str, source: str) -> FolderSource:
    """The checkpoint that an adapter belongs on. `revision` is the one that was recorded for it, if any."""
    try:
        if address := hub_address(source):
            folder: Folder = _hub_folder(address[0], revision or address[1], "")
        else:
            folder = LocalFolder(source, local_path(source).absolute())
        base = in_folder(Request(source), folder, None, _refuse_second_adapter)
    except Refusal as refusal:
        message = f"the adapter's base checkpoint cannot be read: {refusal.message}"
        raise refuse(message, refusal.diagnostics[0].help or "correct its base_model_name_or_path", "source") from None
    return _refuse_second_adapter(source) if base.extras.adapter else base


def _ask_hub(wanted: tuple[Request, str]) -> FolderSource:
    until, failure = _failures.get(wanted, (0.0, None))
    if failure and time.monotonic() < until:
        raise failure
    try:
        source = _on_hub(*wanted)
        if source.weights:
            return source
        _on_hub.cache_clear()  # there may have been no connection to list them
        return source
    except Refusal as error:
        for old in [key for key, (end, _) in list(_failures.items()) if end < time.monotonic()]:
            _failures.pop(old, None)
        if not hub.was_not_retried(error):
            _failures[wanted] = time.monotonic() + hub.RETRY_AFTER, error
        raise


@functools.cache
def _on_hub(place: Request, revision: str) -> FolderSource:
    own, _, base = revision.partition(BASE_SEPARATOR)
    if not hub.COMMIT.fullmatch(own):  # a branch's name may have the separator too
        own = revision
        base = ""
    top = _hub_folder(place.source.removeprefix(SCHEME), own, place.subfolder)
    return in_folder(place, top, None, functools.partial(_open_base, base))


@functools.cache
def _hub_folder(repo: str, revision: str, subfolder: str) -> HubFolder:
    """The top of a repository at the commit that `revision` stands for, which comes with any file that is fetched."""
    markers = [f"{subfolder.strip('/')}/{name}".lstrip("/") for name in MARKERS]
    first = next((name for name in markers if hub.cached(repo, revision, name)), markers[0])
    try:
        commit = hub.commit_with(repo, revision, first)
    except hub.NoSuchFile as failure:
        top = HubFolder(repo, repo, hub.listed_commit(repo, revision, otherwise=failure))
        present = next(filter(top.has, markers), None) or no_checkpoint(top, subfolder)
        commit = hub.commit_with(repo, revision, present)  # so that the cache knows the branch, for offline use
    return HubFolder(repo, repo, commit) if commit == revision else _hub_folder(repo, commit, subfolder)


def _on_disk(place: Request, revision: str) -> FolderSource:
    path = local_path(place.source)
    base = revision.partition(BASE_SEPARATOR)[2]
    config = local_path(place.config, "config") if place.config else None
    if path.is_dir():
        top = LocalFolder(place.source, path.absolute())
        watched = _stamps(top.below(place.subfolder))
        read = functools.partial(in_folder, place, top, config, functools.partial(_open_base, base))
    else:
        _check_bare_file(place, path)
        assert config
        watched = [stamp_of(path)]
        read = functools.partial(bare_file, place, path, config)
    key = (place, base, path.absolute(), config and stamp_of(config), *watched)
    return _located.of(key, f"reading {place.source}", read)


def _stamps(folder: LocalFolder) -> list[Stamp]:
    names = folder.names() if folder.path.is_dir() else []
    return [stamp_of(folder.path / name) for name in names if name.endswith(_WATCHED) and (folder.path / name).exists()]


def _check_bare_file(place: Request, path: Path) -> None:
    folder = Path(place.source).parent.as_posix()
    if path.suffix == ".json" or path.name.startswith("adapter_model."):
        what = "holds no weights" if path.suffix == ".json" else "holds an adapter, without its settings"
        advice = Advice(f"write {literal(folder)}", arguments={"source": folder, "config": None})
        raise refuse(f"{place.source} {what}", "name the folder that it is in", "source", advice)
    if place.subfolder:
        advice = Advice("remove subfolder=", arguments={"subfolder": None}, likely=True)
        raise refuse(f"{place.source} is a file, so it has no subfolders", "", "subfolder", advice)
    if place.config:
        return
    beside = path.with_name(CONFIG)
    written = beside.as_posix()  # a config with / works on every system
    fixes = [Advice(f"add config={literal(written)}", arguments={"config": written})] if beside.exists() else []
    if path.suffix == ".safetensors":
        message = f"{place.source} holds only tensors, which do not describe an architecture"
        raise refuse(message, "give its config.json with config=, or name the folder with both", "source", *fixes)
    remedy = (
        'register its architecture with registry.pretrained_provider(name, build), and add provider="name"; '
        "for a transformers or timm model, give its config.json with config="
    )
    raise refuse(f"{place.source} does not say which architecture its tensors belong to", remedy, "source", *fixes)

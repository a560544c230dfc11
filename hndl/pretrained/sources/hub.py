"""Requests to the Hugging Face Hub, and what their failures mean."""

from __future__ import annotations

import errno
import functools
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ...deferral import Deferred, is_typing
from .. import cache
from ..optional_imports import need, quiet
from ..progress import bar_class
from ..request import Refusal, gist, refuse
from .digests import file_digest

COMMIT = re.compile(r"[0-9a-f]{40}")
_PATIENCE = 10
"""Seconds to wait for an answer that can be done without."""
_SEARCH_WAIT = 30
"""Seconds to wait for a search, which the user has asked for and can cancel."""


_TRANSIENT = (408, 429, 500, 502, 503, 504)
"""The statuses after which the Hub's client tries again."""
_SHA256 = re.compile(r"[0-9a-f]{64}")

RETRY_AFTER = 3.0
"""Seconds for which a failed request is remembered: one analysis asks many times, and must wait only once."""

T = TypeVar("T")
Files = dict[str, int | None]
"""The sizes of a commit's files, by path."""

_listings: dict[tuple[str, str], tuple[float, Files | Refusal]] = {}
"""By repository and commit: until when the answer holds, and the answer."""
_silent_until: dict[str, float] = {}
"""For each repository whose files could not be asked for: when to try again."""


class NoSuchFile(Refusal):
    """The repository lacks a file. A mirror says the same when it lacks the repository."""


class Unreachable(Refusal):
    """The Hub cannot be asked at all."""


def cached(repo: str, revision: str, filename: str) -> Path | None:
    found = need("huggingface_hub").try_to_load_from_cache(repo, filename, revision=revision)
    return Path(found) if isinstance(found, str) else None


def cached_files(repo: str, commit: str) -> list[str]:
    constants = need("huggingface_hub.constants")
    snapshot = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots", commit)
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]


def commit_with(repo: str, revision: str, filename: str) -> str:
    """The commit that a revision stands for, learnt by fetching one of its files."""
    return fetch(repo, revision, filename).parents[filename.count("/")].name


def fetch(repo: str, revision: str, filename: str) -> Path:
    """A file's place in the Hub's cache, in a folder that is named after the commit."""
    kept = cached(repo, revision, filename)
    if kept and COMMIT.fullmatch(revision):
        return kept
    with quiet():
        try:
            # hf_hub_download would retry for half a minute, and then blame the connection for any refusal.
            metadata = _metadata(repo, revision, filename, impatient=bool(kept))
        except Exception as error:
            if kept:
                return kept
            raise _explain(error, repo, revision, filename) from error
        if kept and kept.parents[filename.count("/")].name == metadata.commit_hash:
            return kept
        path = _download(repo, revision, filename)
    if _SHA256.fullmatch(metadata.etag or "") and file_digest(path) != metadata.etag:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        message = f"{filename} of {repo} arrived damaged: it does not have the SHA-256 that the Hub gives for it"
        raise refuse(message, "it was not kept, so run this again; if that fails too, check any proxy", "source")
    return path


def _download(repo: str, revision: str, filename: str) -> Path:
    what = repo if filename == "model.safetensors" else f"{repo} ({filename})"
    download = functools.partial(need("huggingface_hub").hf_hub_download, repo, filename, revision=revision)
    try:
        return Path(download(tqdm_class=bar_class(f"Downloading {what}")))
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            message = f"{filename} of {repo} cannot be stored ({gist(error)})"
            raise refuse(message, "make room, or point HF_HOME at another folder", "source") from error
        message = f"the download of {filename} from {repo} was interrupted ({gist(error)})"
        raise refuse(message, "run this again; the files that did arrive are kept", "source") from error


def is_intact(path: Path) -> bool:
    """The cache keeps a large file under its SHA-256. The client checks no download, and another may have made this."""
    expected = path.resolve().name
    return not _SHA256.fullmatch(expected) or file_digest(path) == expected


def serves(repo: str, commit: str, filename: str) -> bool:
    """Whether the repository has a file, for when it gives no list. With no connection only the cache counts."""
    if time.monotonic() < _silent_until.get(repo, 0):
        return False
    try:
        return _serves(repo, commit, filename)
    except Unreachable:
        _silent_until[repo] = time.monotonic() + RETRY_AFTER
        return False


@functools.cache
def _serves(repo: str, commit: str, filename: str) -> bool:
    with quiet():
        try:
            return bool(_metadata(repo, commit, filename))
        except Exception as error:
            refusal = _explain(error, repo, commit, filename)
            if isinstance(refusal, NoSuchFile):
                return False
            raise refusal from error


def forget() -> None:
    _listings.clear()
    _silent_until.clear()
    _serves.cache_clear()


def _metadata(repo: str, revision: str, filename: str, impatient: bool = False) -> Any:
    client = need("huggingface_hub")
    timeout = _PATIENCE if impatient else client.constants.HF_HUB_ETAG_TIMEOUT
    url = client.hf_hub_url(repo, filename, revision=revision)
    ask = functools.partial(client.get_hf_file_metadata, url, timeout=timeout)
    return ask() if impatient else _retrying(ask)


def _retrying(ask: Callable[[], T]) -> T:
    """Wait for a busy Hub as long as its client would. A connection that fails is not tried again."""
    try:
        return ask()
    except Exception as error:
        if _status(error) not in _TRANSIENT or is_typing():
            raise
        request = vars(error)["response"].request
    need("huggingface_hub.utils").http_backoff(
        request.method,
        str(request.url),
        headers=dict(request.headers),
        timeout=_PATIENCE,
        retry_on_status_codes=_TRANSIENT,
        retry_on_exceptions=(),
    )
    return ask()


def was_not_retried(refusal: Refusal) -> bool:
    """Whether the Hub was busy while the user typed. Running the cell should then ask again."""
    return is_typing() and _status(refusal.__cause__) in _TRANSIENT


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def list_files(repo: str, commit: str) -> Files | Refusal:
    """A commit's files, or why they cannot be listed."""
    until, answer = _listings.get((repo, commit), (0.0, {}))
    if time.monotonic() < until:
        return answer
    try:
        answer = cache.read(["files", repo, commit]) or _listing(repo, commit)[1]
    except Refusal as failure:
        _listings[repo, commit] = time.monotonic() + RETRY_AFTER, failure
        return failure
    _listings[repo, commit] = math.inf, answer
    return answer


def listed_commit(repo: str, revision: str, otherwise: Refusal) -> str:
    """The commit that a revision stands for, when no file of it is known."""
    try:
        return _listing(repo, revision)[0]
    except Refusal:
        raise otherwise from None


def _listing(repo: str, revision: str) -> tuple[str, Files]:
    model_info = need("huggingface_hub").HfApi().model_info
    try:
        with quiet():
            info = _retrying(lambda: model_info(repo, revision=revision, files_metadata=True, timeout=_PATIENCE))
        files = {file.rfilename: file.size for file in info.siblings}
    except Deferred:
        raise
    except Exception as error:
        status = _status(error)
        message = f"the list of the files of {repo} cannot be had ({f'HTTP {status}' if status else gist(error)})"
        remedy = "try again later, or check the network, HF_HUB_OFFLINE and HF_ENDPOINT"
        answered = status or isinstance(error, ValueError | TypeError)
        raise refuse(message, remedy, "source", kind=Refusal if answered else Unreachable) from error
    cache.write(["files", repo, info.sha], files)
    return info.sha, files


def licence(repo: str, commit: str) -> str:
    """What the model card declares. It is empty if there is none, or if the Hub cannot be asked."""
    key = ["licence", repo, commit]
    if (name := cache.read(key)) is None:
        try:
            with quiet():
                card = need("huggingface_hub").HfApi().model_info(repo, revision=commit, timeout=_PATIENCE).card_data
            declared = card and (card.get("license_name") or card.get("license")) or ""
            name = ", ".join(map(str, declared)) if isinstance(declared, list) else str(declared)
        except Exception:
            return ""
        cache.write(key, name)
    return name


def search(words: str, most: int) -> list[tuple[str, str, int | None]]:
    """The most downloaded repositories with safetensors weights that match, each with its task and its downloads."""
    client = need("huggingface_hub")
    utils = need("huggingface_hub.utils")
    query = {"search": words, "filter": "safetensors", "sort": "downloads", "limit": most}
    try:
        # list_models takes no timeout, so it would wait for ever on a connection that hangs.
        url = f"{client.HfApi().endpoint}/api/models"
        response = client.get_session().get(url, params=query, headers=utils.build_hf_headers(), timeout=_SEARCH_WAIT)
        utils.hf_raise_for_status(response)
        found = [client.ModelInfo(**entry) for entry in response.json()[:most]]
    except Exception as error:
        status = _status(error)
        if isinstance(error, need("huggingface_hub.errors").OfflineModeIsEnabled):
            reason = "offline mode is on"
        else:
            reason = f"HTTP {status}" if status else gist(error)
        remedy = "type a full hf://owner/repo name instead"
        raise refuse(f"Hub search is unavailable here ({reason})", remedy) from error
    usable = (model for model in found if model.library_name in (None, "transformers", "timm", "sentence-transformers"))
    return [(model.id, model.pipeline_tag or "", model.downloads) for model in usable]


def remote_header(repo: str, commit: str, filename: str) -> dict[str, tuple[int, ...]] | None:
    """The header of a safetensors file, without the rest of it, or `None` if the Hub cannot be asked."""
    client = need("huggingface_hub")
    try:
        with quiet():
            found = client.HfApi().parse_safetensors_file_metadata(repo, filename, revision=commit)
    except Exception:  # the build checks the weights again
        return None
    return {name: tuple(tensor.shape) for name, tensor in found.tensors.items()}


def _explain(error: Exception, repo: str, revision: str, filename: str) -> Refusal:
    errors = need("huggingface_hub.errors")
    status = _status(error)
    kind = Refusal
    if isinstance(error, errors.GatedRepoError):
        message = f"the repository {repo} is gated, and you have not been given access"
        remedy = f"accept its terms at https://huggingface.co/{repo}, then sign in with: hf auth login"
    elif isinstance(error, errors.RepositoryNotFoundError):
        message = f"the Hub has no repository {repo}"
        remedy = "check the spelling; for a private one, sign in with: hf auth login"
    elif isinstance(error, errors.EntryNotFoundError):
        message = f"the repository {repo} has no {filename}"
        remedy = "choose a transformers or timm checkpoint, with config.json and weights"
        kind = NoSuchFile
    elif isinstance(error, errors.RevisionNotFoundError) or (status in (403, 404) and _main_has(repo, revision)):
        message = f"the repository {repo} has no revision {revision}"
        remedy = "after @ write a branch, a tag or a commit with all its 40 digits"
    elif isinstance(error, errors.OfflineModeIsEnabled):
        message = f"{filename} of {repo} is not in the cache, and offline mode is on"
        remedy = "unset HF_HUB_OFFLINE for one run, or use a local folder"
        kind = Unreachable
    elif status in (401, 403, 404):
        message = f"the Hub, or a mirror of it, does not serve {filename} of {repo} (HTTP {status})"
        remedy = "check the spelling, your token and HF_ENDPOINT"
        kind = NoSuchFile
    elif status:
        message = f"the Hub cannot serve {repo} at the moment (HTTP {status})"
        remedy = "try again later"
    else:
        message = f"there is no connection to the Hub, and {filename} of {repo} is not in the cache ({gist(error)})"
        remedy = "check the network and any proxy, or use a local folder"
        kind = Unreachable
    return refuse(message, remedy, "source", kind=kind)


def _main_has(repo: str, revision: str) -> bool:
    """A mirror refuses everything alike. If it serves the default branch, another revision is what it lacks."""
    if revision == "main" or COMMIT.fullmatch(revision):
        return False
    try:
        return bool(_metadata(repo, "main", "config.json", impatient=True))
    except Exception:
        return False

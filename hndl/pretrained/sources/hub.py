"""Requests to the Hugging Face Hub, and what their failures mean."""

from __future__ import annotations

import errno
import re
from pathlib import Path

from .. import cache
from ..optional_imports import need, quiet
from ..progress import bar_class
from ..request import Refusal, gist, refuse
from .weights import Header

COMMIT = re.compile(r"[0-9a-f]{40}")
_PATIENCE = 10
"""Seconds to wait for an answer that can be done without."""
_SEARCH_WAIT = 30
"""Seconds to wait for a search, which the user has asked for and can cancel."""


def cached(repo: str, revision: str, filename: str) -> Path | None:
    found = need("huggingface_hub").try_to_load_from_cache(repo, filename, revision=revision)
    return Path(found) if isinstance(found, str) else None


def fetch(repo: str, revision: str, filename: str) -> Path:
    """A file's place in the Hub's cache, in a folder that is named after the commit."""
    client = need("huggingface_hub")
    kept = cached(repo, revision, filename)
    if kept and COMMIT.fullmatch(revision):
        return kept
    with quiet():
        try:
            # hf_hub_download would retry for half a minute, and then blame the connection for any refusal.
            commit = _commit_of(repo, revision, filename, impatient=bool(kept))
        except Exception as error:
            if kept:
                return kept
            raise _explain(error, repo, revision, filename) from error
        if kept and kept.parent.name == commit:
            return kept
        try:
            what = repo if filename == "model.safetensors" else f"{repo} ({filename})"
            bar = bar_class(f"Downloading {what}")
            return Path(client.hf_hub_download(repo, filename, revision=revision, tqdm_class=bar))
        except Exception as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
                message = f"{filename} of {repo} cannot be stored ({gist(error)})"
                raise refuse(message, "make room, or point HF_HOME at another folder", "source") from error
            message = f"the download of {filename} from {repo} was interrupted ({gist(error)})"
            raise refuse(message, "run this again; the files that did arrive are kept", "source") from error


def _commit_of(repo: str, revision: str, filename: str, impatient: bool) -> str:
    client = need("huggingface_hub")
    timeout = _PATIENCE if impatient else client.constants.HF_HUB_ETAG_TIMEOUT
    url = client.hf_hub_url(repo, filename, revision=revision)
    return client.get_hf_file_metadata(url, timeout=timeout).commit_hash


def list_files(repo: str, commit: str) -> dict[str, int | None] | None:
    """The sizes of a commit's files by name, or `None` if the Hub cannot be asked."""
    client = need("huggingface_hub")
    key = ["files", repo, commit]
    if (files := cache.read(key)) is None:
        try:
            with quiet():
                info = client.HfApi().model_info(repo, revision=commit, files_metadata=True, timeout=_PATIENCE)
            files = {file.rfilename: file.size for file in info.siblings}
        except Exception:  # only the early checks need the list; a download reports its own failure
            return None
        cache.write(key, files)
    return files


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
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, need("huggingface_hub.errors").OfflineModeIsEnabled):
            reason = "offline mode is on"
        else:
            reason = f"HTTP {status}" if status else gist(error)
        remedy = "type a full hf://owner/repo name instead"
        raise refuse(f"Hub search is unavailable here ({reason})", remedy) from error
    usable = (model for model in found if model.library_name in (None, "transformers", "timm", "sentence-transformers"))
    return [(model.id, model.pipeline_tag or "", model.downloads) for model in usable]


def remote_header(repo: str, commit: str, filename: str) -> Header | None:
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
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        message = f"the repository {repo} is gated, and you have not been given access"
        remedy = f"accept its terms at https://huggingface.co/{repo}, then sign in with: hf auth login"
    elif isinstance(error, errors.RepositoryNotFoundError):
        message = f"the Hub has no repository {repo}"
        remedy = "check the spelling; for a private one, sign in with: hf auth login"
    elif isinstance(error, errors.EntryNotFoundError):
        message = f"the repository {repo} has no {filename}"
        remedy = "choose a transformers or timm checkpoint, with config.json and safetensors weights"
    elif isinstance(error, errors.RevisionNotFoundError) or (status in (403, 404) and _main_has(repo, revision)):
        message = f"the repository {repo} has no revision {revision}"
        remedy = "after @ write a branch, a tag or a commit with all its 40 digits"
    elif isinstance(error, errors.OfflineModeIsEnabled):
        message = f"{filename} of {repo} is not in the cache, and offline mode is on"
        remedy = "unset HF_HUB_OFFLINE for one run, or use a local folder"
    elif status in (401, 403, 404):
        message = f"the Hub, or a mirror of it, does not serve {filename} of {repo} (HTTP {status})"
        remedy = "check the spelling, your token and HF_ENDPOINT"
    elif status:
        message = f"the Hub cannot serve {repo} at the moment (HTTP {status})"
        remedy = "try again later"
    else:
        message = f"there is no connection to the Hub, and {filename} of {repo} is not in the cache ({gist(error)})"
        remedy = "check the network and any proxy, or use a local folder"
    return refuse(message, remedy, "source")


def _main_has(repo: str, revision: str) -> bool:
    """A mirror refuses everything alike. If it serves the default branch, another revision is what it lacks."""
    if revision == "main" or COMMIT.fullmatch(revision):
        return False
    try:
        return bool(_commit_of(repo, "main", "config.json", impatient=True))
    except Exception:
        return False

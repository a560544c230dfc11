"""Tell what a `source` string names, and suggest the spelling that was probably meant."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

from ...operator import Advice
from ...values import literal
from ...working_folder import from_working_folder
from ..request import Refusal, refuse

SCHEME = "hf://"

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_HUB = re.compile(rf"{SCHEME}(?P<repo>(?:{_NAME}/)?{_NAME})(?:@(?P<revision>\w[\w.+/-]*))?", re.ASCII)
_WITH_SUBFOLDER = re.compile(
    rf"(?P<repo>{SCHEME}(?!models/){_NAME}/{_NAME})/(?!(?:tree|blob|resolve|commit)/)(?P<subfolder>\w[\w./-]*)",
    re.ASCII,
)
# How else people write a repository: a page's address, another library's prefix, or a bare `owner/repo`.
_LOOSE = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/|(?:hf|hf[-_]hub|huggingface):/*)?(?:models/)?"
    rf"(?P<repo>{_NAME}/{_NAME})(?:@(?P<at>[\w.+/-]+)|/(?:tree|blob|resolve|commit)/(?P<part>[^/?#]+).*|/?(?:[?#].*)?)",
    re.ASCII | re.IGNORECASE,
)
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".json")
_FORMS = 'write "hf://owner/repo" for a Hub repository, or the path of a folder with config.json'


def hub_address(source: str) -> tuple[str, str] | None:
    """The repository and revision of a Hub source, or `None` for a path."""
    if not source.startswith(SCHEME):
        return None
    found = _HUB.fullmatch(source)
    if not found and (deeper := _WITH_SUBFOLDER.fullmatch(source)) and ".." not in source:
        advice = Advice(f"here that is {literal(deeper['repo'])}, subfolder={literal(deeper['subfolder'])}")
        remedy = 'write "hf://owner/repo", and name a folder in it with subfolder='
        raise refuse(f"{literal(source)} does not name a Hub repository", remedy, "source", advice)
    if not found or ".." in source or "--" in found["repo"] or found["repo"].endswith(".git"):
        raise _misspelt(f"{literal(source)} does not name a Hub repository", source, 'write "hf://owner/repo@revision"')
    return found["repo"], found["revision"] or "main"


def local_path(text: str, argument: str = "source") -> Path:
    """A path that exists."""
    if path := _existing(text):
        return path
    message = f"there is no file or folder {literal(text)}"
    portable = text.replace("\\", "/")
    if portable != text and _existing(portable):  # it was written on Windows
        advice = Advice(f"write {literal(portable)}", arguments={argument: portable}, likely=True)
        raise refuse(message, "a backslash separates folders only on Windows, and / does everywhere", argument, advice)
    if argument != "source" or text.endswith(_FILE_SUFFIXES) and "//" not in text:
        raise refuse(message, "check the path; a relative one starts at the working directory", argument)
    raise _misspelt(f"{literal(text)} is neither a path that exists nor an {SCHEME} source", text, _FORMS)


def _existing(text: str) -> Path | None:
    try:
        path = from_working_folder(Path(text).expanduser())
        return path if path.exists() else None
    except (OSError, ValueError, RuntimeError):  # too long, a null byte, an unknown user
        return None


def _misspelt(message: str, source: str, remedy: str) -> Refusal:
    text = source.strip()
    if found := _LOOSE.fullmatch(text):
        revision = unquote(found["at"] or found["part"] or "main")
        better = SCHEME + found["repo"].removesuffix(".git") + ("" if revision == "main" else f"@{revision}")
    elif re.fullmatch(r"[a-z]\w+\.\w*(?:in1k|in21k|in22k|in12k)\w*", text):  # such as resnet18.a1_in1k
        better = f"{SCHEME}timm/{text}"
    else:
        better = source
    if better == source:
        return refuse(message, remedy, "source")
    advice = Advice(f"for the Hub repository, write {literal(better)}", arguments={"source": better}, likely=True)
    return refuse(message, "", "source", advice)

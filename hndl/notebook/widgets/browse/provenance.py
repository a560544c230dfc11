"""A checkpoint's licence and download. They depend on the connection and the cache, so no saved picture has them."""

from __future__ import annotations

import contextlib
import re

from ....pretrained.request import Refusal
from ....pretrained.sources import hub
from ....pretrained.sources.folders import HubFolder, LocalFolder
from ....pretrained.sources.source import FolderSource, Source
from ....render import numbers

# The `license:` line of a model card's front matter.
_CARD = re.compile(r"\A---\s*\n(?:(?!---).*\n)*?license:[ \t]*[\"']?([^\"'\n]+)")


def _declared_licence(source: Source) -> str:
    folder = source.folder if isinstance(source, FolderSource) else None
    if isinstance(folder, HubFolder):
        return hub.licence(folder.repo, folder.commit)
    if isinstance(folder, LocalFolder):
        readme = folder.path / "README.md"
        with contextlib.suppress(OSError), readme.open(encoding="utf-8-sig", errors="replace") as card:
            if found := _CARD.match(card.read(2**16)):
                return found[1].strip()
    return ""


def _timm_licence(source: Source) -> str:
    settings = source.config.get("pretrained_cfg")
    return str(settings.get("license") or "") if isinstance(settings, dict) else ""


def _download_size(source: FolderSource) -> str:
    try:
        size = source.download_bytes()
    except Refusal:
        return "no weights found"
    if size is None:
        return "unknown"
    return numbers.size(size) if size else "none, it is cached"


def provenance(source: Source | None) -> dict[str, str]:
    facts = {}
    if source and (licence := _declared_licence(source) or _timm_licence(source)):
        facts["Licence"] = licence
    if isinstance(source, FolderSource) and isinstance(source.folder, HubFolder):
        facts["Download"] = _download_size(source)
    return facts

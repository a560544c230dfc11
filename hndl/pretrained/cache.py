"""Facts about checkpoints, kept on disk as JSON. A damaged, missing or read-only cache only costs time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from ..deferral import before_slow_work


def folder() -> Path:
    if chosen := os.environ.get("HNDL_CACHE_DIR"):
        return Path(chosen).expanduser() / "pretrained"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hndl" / "pretrained"


def fingerprint(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def read(key: object) -> Any:
    """What was stored under `key`, or `None`."""
    name = fingerprint(key)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RuntimeError):
        entry = json.loads((folder() / f"{name}.json").read_bytes())
        if entry["checksum"] == fingerprint([name, entry["value"]]):
            return entry["value"]
    return None


def write(key: object, value: object) -> None:
    """Store JSON data. A reader sees the old entry or the new one, never half of one."""
    name = fingerprint(key)
    text = json.dumps({"checksum": fingerprint([name, value]), "value": value})
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(".tmp", dir=folder())
        try:
            with os.fdopen(handle, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(draft, folder() / f"{name}.json")
        finally:
            Path(draft).unlink(missing_ok=True)


@functools.cache
def versions() -> tuple[str, ...]:
    """All the code that a trace depends on, found without importing it. A checkout changes between releases too."""
    before_slow_work("looking up the libraries' versions")
    package = Path(__file__).parents[1]
    files = [*(package / "pretrained").rglob("*.py"), *(package / "tracing").rglob("*.py")]
    own = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files)))
    return own.hexdigest(), *map(_version, ("torch", "transformers", "timm"))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""

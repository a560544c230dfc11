"""What can be written in a `pretrained(...)` call, for completion and pickers. Importing this loads no PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..deferral import before_slow_work, is_loaded
from ..registry import Registry
from ..values import brief
from .request import Request, refuse
from .sources.source_names import SCHEME, hub_address, local_path

ARGUMENTS = ("layer", "layers", "output", "component", "readout")
# What the call returns is being chosen, so of its arguments only those that say which module it is count.
_SETTINGS = ("component", "config", "provider", "native_size")


def choices(source: str, keyword: str, arguments: Mapping[str, object], registry: Registry) -> list[tuple[str, str]]:
    """The values that `layer`, `layers`, `output`, `component` or `readout` can take, each with a short detail.

    `arguments` holds the call's other keywords. Layers come in the order in which they finish, and shapes are those
    for the checkpoint's usual input. A bad source raises `HNDLError`, and deferred work raises `Deferred`.
    """
    if keyword not in ("layer", "layers", "output", "component", "readout"):
        return []
    request = _request(source, {name: value for name, value in arguments.items() if name != keyword})
    if hub_address(source) is None:
        local_path(source)
    if keyword == "readout" and not request.provider:
        return []
    if not is_loaded(f"{__package__}.selection"):
        before_slow_work(f"reading {source}")
    from .choices import components, layers, outputs, readouts  # imports PyTorch

    if keyword in ("layer", "layers"):
        return layers(request, registry)
    if keyword == "readout":
        return readouts(request, registry)
    if request.provider:
        return []
    return outputs(request, registry) if keyword == "output" else components(request, registry)


def known_sources() -> list[str]:
    """The `hf://` names of the repositories whose configuration is in the Hub's local cache."""
    found = []
    with contextlib.suppress(OSError, RuntimeError):
        for folder in _hub_cache().glob("models--*"):
            if any(folder.glob("snapshots/*/config.json")):
                found.append(SCHEME + folder.name.removeprefix("models--").replace("--", "/"))
    return sorted(found, key=str.casefold)


def _request(source: str, arguments: Mapping[str, object]) -> Request:
    defaults = {field.name: field.default for field in dataclasses.fields(Request)}
    given: dict[str, Any] = {name: arguments[name] for name in _SETTINGS if name in arguments}
    for name, value in given.items():
        if type(value) is not type(defaults[name]):
            remedy = "write True or False" if name == "native_size" else "write a string"
            raise refuse(f"{name} cannot be {brief(value)}", remedy, name, code="E_ARGUMENT")
    request = Request(source, **given)
    request.check()
    return request


def _hub_cache() -> Path:
    """Where huggingface_hub keeps its files, found without importing it."""
    chosen = getattr(sys.modules.get("huggingface_hub.constants"), "HF_HUB_CACHE", None)
    chosen = chosen or os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(os.path.expandvars(chosen or os.path.join(home, "hub"))).expanduser()

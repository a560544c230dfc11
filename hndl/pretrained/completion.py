"""What can be written in a `pretrained(...)` call, for completion and pickers. Importing this loads no PyTorch."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..deferral import before_slow_work, is_loaded
from ..operator.arguments import Arg, BadValue
from ..registry import Registry
from ..values import brief
from .request import PORTS, Request, refuse
from .sources.source_names import SCHEME, hub_address, local_path

# Each argument whose values depend on the checkpoint, with the function of `choices` that lists them.
ARGUMENTS = {
    "layer": "layers",
    "layers": "layers",
    "output": "outputs",
    "outputs": "outputs",
    "attention_maps": "attention_maps",
    "component": "components",
    "readout": "readouts",
    "subfolder": "subfolders",
    "key": "keys",
    "in_channels": "channels",
    "options.": "options",
    "lora": "lora_ranks",
    "lora.": "lora_settings",
    "lora.targets": "lora_targets",
}
_FOR_PROVIDERS = ("layer", "layers", "readout", "key", "lora", "lora.", "lora.targets")
# What the call returns is being chosen, so of its arguments only those that say which module it is count.
_SETTINGS = {
    "component": Arg(str),
    "config": Arg(str),
    "provider": Arg(str),
    "native_size": Arg(bool),
    "subfolder": Arg(str),
    "key": Arg(str),
    "in_channels": Arg(int, min=0, max=4096),
    "options": Arg(dict),
}


def choices(
    source: str, keyword: str, arguments: Mapping[str, object], registry: Registry
) -> Sequence[tuple[object, str]]:
    """The values that one of the `ARGUMENTS` can take, each with a short detail.

    `arguments` holds the call's other keywords. Layers come in the order in which they finish, and shapes are those
    for the checkpoint's usual input. A bad source raises `HNDLError`, and deferred work raises `Deferred`.
    """
    if keyword not in ARGUMENTS:
        return []
    request = _request(source, {name: value for name, value in arguments.items() if name != keyword})
    if hub_address(source) is None:
        local_path(source)
    applies = keyword in _FOR_PROVIDERS if request.provider else keyword != "readout"
    if not applies:
        return []
    if not is_loaded(f"{__package__}.selection"):
        before_slow_work(f"reading {source}")
    listers = importlib.import_module(".choices", __package__)  # it imports PyTorch
    return getattr(listers, ARGUMENTS[keyword])(request, registry)


def known_sources() -> list[str]:
    """The `hf://` names of the repositories whose configuration is in the Hub's local cache."""
    found = []
    with contextlib.suppress(OSError, RuntimeError):
        for folder in _hub_cache().glob("models--*"):
            if any(folder.glob("snapshots/*/config.json")):
                found.append(SCHEME + folder.name.removeprefix("models--").replace("--", "/"))
    return sorted(found, key=str.casefold)


def _request(source: str, arguments: Mapping[str, object]) -> Request:
    given: dict[str, Any] = {}
    for name in _SETTINGS.keys() & arguments.keys():
        try:
            given[name] = _SETTINGS[name].convert(arguments[name])
        except BadValue:
            message = f"{name} cannot be {brief(arguments[name])}"
            raise refuse(message, f"write {_SETTINGS[name].describe()}", name, code="E_ARGUMENT") from None
    request = Request(source, **given, ports=tuple(port for port in PORTS if port in arguments))
    request.check()
    return request


def _hub_cache() -> Path:
    """Where huggingface_hub keeps its files, found without importing it."""
    chosen = getattr(sys.modules.get("huggingface_hub.constants"), "HF_HUB_CACHE", None)
    chosen = chosen or os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(os.path.expandvars(chosen or os.path.join(home, "hub"))).expanduser()

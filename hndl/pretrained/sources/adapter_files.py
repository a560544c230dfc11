"""Read what peft saves for an adapter: its settings, the checkpoint that it belongs on, and its file of weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...values import brief
from ..request import refuse
from .folders import Folder, LocalFolder
from .source_names import SCHEME, hub_address

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_CLASSIFYING = ("SEQ_CLS", "TOKEN_CLS")
_LAST_LAYER = re.compile(r"(?:^|\.)(?:classifier|classifier\.out_proj|score|classification_head\.out_proj)\.weight$")
_MERGE = "merge it with peft's merge_and_unload, and name the folder that save_pretrained then writes"


def read_adapter_config(folder: Folder) -> dict[str, Any]:
    config = folder.json(ADAPTER_CONFIG)
    kind = config.get("peft_type")
    if not isinstance(kind, str):
        message = f"{ADAPTER_CONFIG} of {folder.name} has no peft_type, so peft did not write it"
        raise refuse(message, "load it with its own library, and register that module as a provider", "source")
    if "num_virtual_tokens" in config:
        message = f"{folder.name} holds a {kind} adapter, which adds tokens to the input and changes no layer"
        raise refuse(message, "load it with peft's PeftModel, and register that module as a provider", "source")
    # The first names a module to import, and the second further adapters to fetch.
    if config.get("megatron_config") or kind == "XLORA":
        raise refuse(f"the adapter of {folder.name} needs code or files from elsewhere", _MERGE, "source")
    return config


def adapter_weights(folder: Folder) -> str:
    if name := next(filter(folder.has, _WEIGHTS), None):
        return name
    folder.check_listing()
    remedy = f"copy or save the adapter again, or remove {ADAPTER_CONFIG} to use the checkpoint without it"
    raise refuse(f"{folder.name} has {ADAPTER_CONFIG}, but no {_WEIGHTS[0]}", remedy, "source")


def base_source(folder: Folder, config: Mapping[str, Any]) -> str:
    """The checkpoint that the adapter belongs on, as a `source` is written."""
    base = config.get("base_model_name_or_path")
    if isinstance(base, str) and base:
        # As in transformers, a path starts at the working directory. A repository may not point at this machine.
        if isinstance(folder, LocalFolder) and Path(base).is_dir():
            return base
        revision = f"@{config['revision']}" if config.get("revision") else ""
        if re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", base) and hub_address(SCHEME + base + revision):
            return SCHEME + base + revision
    what = f"belongs on {brief(base)}, which is not here" if base else "does not say which checkpoint it belongs on"
    remedy = f"set base_model_name_or_path in {ADAPTER_CONFIG}, or put the adapter's files in that checkpoint's folder"
    raise refuse(f"the adapter {folder.name} {what}", remedy, "source")


def count_labels(folder: Folder, config: Mapping[str, Any]) -> int | None:
    """How many classes the adapter's own classifier has. peft stores that nowhere but in the tensor's shape."""
    if config.get("task_type") not in _CLASSIFYING and not config.get("modules_to_save"):
        return None
    name = adapter_weights(folder)
    tensors = folder.outline(name) or folder.contents(name)
    return next((tensor.shape[0] for key, tensor in dict(tensors).items() if _LAST_LAYER.search(key)), None)

"""Which of a folder's files hold its weights. Where its library would load it, these are the files that it takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...text import listing
from ...values import brief, literal
from ..request import is_inside, refuse
from ..state_dicts.formats import DISTRIBUTED_REMEDY
from .folders import Folder

_TRANSFORMERS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TIMM = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth", "model.safetensors.index.json")
# What `save_pretrained(variant="fp16")` writes, whole or as an index. Older releases put the variant earlier.
_VARIANTS = (
    re.compile(r"model\.(\w+)\.safetensors(?:\.index\.json)?|model\.safetensors\.index\.(\w+)\.json"),
    re.compile(r"pytorch_model\.(\w+)\.bin(?:\.index\.json)?|pytorch_model\.bin\.index\.(\w+)\.json"),
)
_SUFFIXES = ((".safetensors",), (".pth", ".pth.tar", ".bin", ".pt", ".ckpt"))
_NOT_WEIGHTS = re.compile(r"adapter_|training_args|optimizer|scheduler|scaler|rng_state|random_states|openvino|\._")
_OTHER_FRAMEWORKS = {".h5": "TensorFlow", ".msgpack": "Flax", ".onnx": "ONNX", ".gguf": "llama.cpp"}


def is_for_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def weight_files(folder: Folder, config: Mapping[str, Any]) -> tuple[str, ...]:
    """One file, or the shards that an index lists. A folder without weights gives none."""
    name = _declared(folder, config) or _usual(folder, config) or _variant(folder) or _lone_file(folder)
    if name is None:
        return ()
    return _shards(folder, name) if name.endswith(".json") else (name,)


def explain_no_weights(folder: Folder) -> None:
    """Raise the reason why a folder has no weights, if more can be said than that."""
    folder.check_listing()
    names = folder.names()
    if any(name.endswith(".distcp") for name in names):
        remedy = DISTRIBUTED_REMEDY.format(folder=literal(folder.name))
        raise refuse(f"{folder.name} is a distributed checkpoint", remedy, "source")
    for suffix, framework in _OTHER_FRAMEWORKS.items():
        if foreign := [name for name in names if name.endswith(suffix)]:
            message = f"{folder.name} has weights only for {framework} ({foreign[0]})"
            raise refuse(message, "use a copy of the checkpoint that has PyTorch's", "source")


def release_1_files(folder: Folder) -> tuple[str, ...]:
    """The files that the first release took, and so made its revision from."""
    if folder.has("model.safetensors"):
        return ("model.safetensors",)
    if folder.has("model.safetensors.index.json"):
        return _shards(folder, "model.safetensors.index.json")
    return tuple(name for name in folder.names() if name.endswith(".safetensors") and not name.startswith("adapter_"))


def _declared(folder: Folder, config: Mapping[str, Any]) -> str | None:
    name = config.get("transformers_weights")
    if name is None:
        return None
    if not isinstance(name, str) or not is_inside(name) or not folder.has(name):
        folder.check_listing()
        message = (
            f"the configuration of {folder.name} has its weights in {brief(name)}, but the folder has no such file"
        )
        raise refuse(message, "correct transformers_weights in config.json, or remove it", "source")
    return name


def _usual(folder: Folder, config: Mapping[str, Any]) -> str | None:
    return next(filter(folder.has, _TIMM if is_for_timm(config) else _TRANSFORMERS), None)


def _variant(folder: Folder) -> str | None:
    for pattern in _VARIANTS:
        files = {found[1] or found[2]: name for name in folder.names() if (found := pattern.fullmatch(name))}
        if "fp32" in files:  # the others are this one, rounded
            return files["fp32"]
        if len(files) > 1:
            remedy = "keep one of them in the folder, or name its file as the source, with config="
            raise refuse(f"{folder.name} has its weights in the variants {listing(list(files))}", remedy, "source")
        if files:
            return next(iter(files.values()))
    return None


def _lone_file(folder: Folder) -> str | None:
    for suffixes in _SUFFIXES:
        files = [name for name in folder.names() if name.endswith(suffixes) and not _NOT_WEIGHTS.match(name)]
        if len(files) > 1 or any(re.search(r"-\d{5}-of-0*(?!1\.)[1-9]\d*\.", name) for name in files):
            folder.check_listing()
            remedy = "name one of the files as the source, and its configuration with config="
            message = f"{folder.name} has no model.safetensors, and no index for {listing(files, most=3)}"
            raise refuse(message, remedy, "source")
        if files:
            return files[0]
    return None


def _shards(folder: Folder, index: str) -> tuple[str, ...]:
    shards = folder.json(index).get("weight_map")
    names = list(shards.values()) if isinstance(shards, dict) else []
    if not names or not all(isinstance(name, str) and is_inside(name) and "/" not in name for name in names):
        raise refuse(f"{index} of {folder.name} does not list files beside it", "save it again", "source")
    return tuple(sorted(set(names)))

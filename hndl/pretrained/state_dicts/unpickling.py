"""Open a file of weights without executing anything in it. Exported source gets a copy of these functions."""

from __future__ import annotations

import io
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import torch
from torch import nn

_MAPPINGS = (
    "collections.defaultdict",
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "yacs.config.CfgNode",
)
_SETTINGS = {
    "argparse": ("Namespace",),
    "builtins": ("dict", "float", "frozenset", "int", "list", "range", "str"),
    "datetime": ("date", "datetime", "timedelta"),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "omegaconf.base": ("ContainerMetadata", "Metadata"),
    "omegaconf.dictconfig": ("DictConfig",),
    "omegaconf.listconfig": ("ListConfig",),
    "omegaconf.nodes": ("AnyNode",),
    "pathlib": ("PosixPath", "WindowsPath"),
    "pathlib._local": ("PosixPath", "WindowsPath"),
    "torch.torch_version": ("TorchVersion",),
    "types": ("SimpleNamespace",),
    "typing": ("Any",),
}
_ALLOWING = threading.Lock()


class Skipped:
    """Stands in for a setting that was saved beside the weights. So not even its own class's code runs."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class AsMapping:
    """Stands in for a subclass of `dict`, which may hold weights. PyTorch's reader fills only plain mappings."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


def stand_ins() -> dict[str, type]:
    """A harmless class for each name that training loops commonly save. PyTorch allows a class by its own name."""
    bases: dict[str, type] = {f"{module}.{name}": Skipped for module in _SETTINGS for name in _SETTINGS[module]}
    bases.update(dict.fromkeys(_MAPPINGS, AsMapping))
    classes = {}
    for full_name, base in bases.items():
        module, _, name = full_name.rpartition(".")
        classes[full_name] = type(name, (base,), {"__module__": module})
    return classes


def unpickle(file: str | BinaryIO, mapped: bool = False) -> Any:
    """What `torch.save` wrote. With `mapped`, tensors are read from the path only when they are used."""
    mmap = mapped and zipfile.is_zipfile(file)  # the format of PyTorch before 1.6 cannot be mapped
    # PyTorch has one list of allowed classes for the whole process, so ours are on it only for this call.
    with _ALLOWING, torch.serialization.safe_globals(list(stand_ins().values())):
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)


def is_safetensors(start: bytes) -> bool:
    """Such a file starts with the length of a JSON header in 8 bytes, and then the header."""
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def contents_of(data: bytes) -> Any:
    """What a file of either format holds."""
    if is_safetensors(data):
        from safetensors.torch import load

        return load(data)
    return unpickle(io.BytesIO(data))


def joined(shards: Sequence[Any]) -> Any:
    """The contents of one file, or the tensors of several."""
    if len(shards) == 1:
        return shards[0]
    return {name: tensor for shard in shards for name, tensor in dict(shard).items()}


def unwrapped_name(name: str) -> str:
    """A tensor's name without what DataParallel, `torch.compile`, FSDP and activation checkpointing add to it."""
    wrappers = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module")
    return ".".join(part for part in name.split(".") if part not in wrappers)


def renamed(
    contents: Any, path: Sequence[object] = (), prefix: str = "", names: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The state dict that `path` leads to in a file's contents, without the `prefix` of its names.

    Where more has to change, `names` gives the stored name for each new one.
    """
    for key in path:
        contents = contents[key]
    if names is None:
        names = {stored.removeprefix(prefix): stored for stored in contents if stored.startswith(prefix)}
    state: Any = OrderedDict((name, contents[stored]) for name, stored in names.items())

    # PyTorch keeps each submodule's version there, by which some tell an older layout.
    versions = getattr(contents, "_metadata", {})
    if any(name != stored for name, stored in names.items()):
        start = unwrapped_name(prefix)
        plain = {unwrapped_name(f"{module}.".lstrip(".")): version for module, version in versions.items()}
        versions = {name[len(start) :].rstrip("."): plain[name] for name in plain if name.startswith(start)}
    state._metadata = versions
    return state


def fill(model: nn.Module, state: Mapping[str, Any]) -> None:
    """Load a state dict strictly. A tensor that is shared need be there under only one of its names."""
    own: Any = model.state_dict(keep_vars=True)
    given = {id(own[name]): tensor for name, tensor in state.items() if name in own}
    completed: Any = OrderedDict(state)
    for name, tensor in own.items():
        if name not in state and isinstance(tensor, torch.Tensor) and id(tensor) in given:
            completed[name] = given[id(tensor)]
    completed._metadata = getattr(state, "_metadata", None)
    if not completed._metadata and completed.keys() == own.keys():  # safetensors has no versions, but this is current
        completed._metadata = own._metadata
    model.load_state_dict(completed, strict=True)

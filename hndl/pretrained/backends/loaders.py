"""Make a library's module from a configuration and a state dict.

HNDL's own back ends call these functions, and exported source gets a copy of them. So both load a checkpoint the same
way, and nothing here may use HNDL's caches or errors.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

T = TypeVar("T")


def cast(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """`model.to(dtype)`, which would also make complex buffers real."""
    return model._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def transformers_config(config: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """The configuration that `from_pretrained` would make with these keywords."""
    import transformers

    # transformers changes what it is given, and wants lists for tuples.
    data, keywords = json.loads(json.dumps([config, options]))
    return transformers.CONFIG_MAPPING[data["model_type"]].from_dict(data, **keywords)


def load_transformers(
    cls: Any, config: Any, weights: dict[str, torch.Tensor], dtype: torch.dtype
) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and transformers' report of the missing, mismatched and unexpected keys."""
    options = {"use_kernels": False} if hasattr(cls, "set_use_kernels") else {}
    # Only from_pretrained renames stored keys, ties weights and fills the buffers that are not stored.
    return cls.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )


def create_timm(config: Mapping[str, Any], **options: Any) -> Any:
    import timm

    if "pretrained_cfg" not in config and "model_type" in config:  # transformers made it from the architecture's name
        defaults = timm.models.get_pretrained_cfg(config["architecture"])
        config = {**config, "pretrained_cfg": defaults.to_dict(remove_source=True) if defaults else {}}
    # Only a folder makes timm honour all of a configuration, and only a new one is sure to hold nothing else.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        model = timm.create_model(f"local-dir:{folder}", **options)
    model.pretrained_cfg.pop("file", None)
    return model


def timm_names(weights: Mapping[str, T]) -> dict[str, T]:
    """transformers' `TimmWrapperModel` saves timm's module under a name of its own."""
    return {name.removeprefix("timm_model."): tensor for name, tensor in weights.items()}


def unfuse_attention(model: nn.Module, paths: Sequence[str]) -> nn.Module:
    """Make the timm attentions around these submodules compute their maps, which the fused kernel never holds."""
    for path in paths:
        attention = model.get_submodule(path.rpartition(".")[0])
        vars(attention)["fused_attn"] = False
    return model


def change_channels(model: nn.Module, path: str, channels: int) -> nn.Module:
    """Make the convolution at `path` read another number of channels, as timm's `in_chans` does."""
    convolution: Any = model.get_submodule(path)
    before = convolution.in_channels
    weight = convolution.weight.detach()
    if channels == 1:
        weight = weight.sum(1, keepdim=True)
    else:  # the filters repeat, scaled so that their sum stays about as large
        weight = weight[:, [index % before for index in range(channels)]] * (before / channels)
    convolution.weight = nn.Parameter(weight)
    convolution.in_channels = channels
    for module in model.modules():  # transformers checks an input against these
        for holder in (module, getattr(module, "config", None)):
            if getattr(holder, "num_channels", None) == before and not isinstance(holder, nn.GroupNorm):
                vars(holder)["num_channels"] = channels
    return model


def convert_timm(create: Callable[..., Any], weights: Mapping[str, torch.Tensor]) -> tuple[nn.Module, list[str]]:
    """Let timm load an older layout into `create(...)`. Also returns the names of the tensors that stayed random."""

    def converted() -> Any:
        overlay = {"source": "", "file": None, "custom_load": False, "state_dict": dict(weights)}
        return create(pretrained=True, pretrained_cfg_overlay=overlay)

    model = converted()
    model.pretrained_cfg.pop("state_dict", None)
    # timm does not say what it left random, but that differs between two tries.
    second_try = converted().state_dict()
    return model, [name for name, tensor in model.state_dict().items() if not tensor.equal(second_try[name])]


def unfilled(model: nn.Module, stored_shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """The model's floating-point tensors that a file lacks, or has in another shape."""
    names = []
    for name, tensor in model.state_dict().items():
        fits = name in stored_shapes and tuple(stored_shapes[name]) == tuple(tensor.shape)
        if tensor.is_floating_point() and not fits:
            names.append(name)
    return names


def unplaced(model: nn.Module, stored_shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """A file's tensors that the model has no place for. Older releases stored some buffers that are now computed."""
    known = {*model.state_dict(), *(name for name, _ in model.named_buffers(remove_duplicate=False))}
    return [name for name in stored_shapes if name not in known]


def needs_converting(model: nn.Module, stored_shapes: Mapping[str, Sequence[int]]) -> bool:
    """Whether a timm file has other names or shapes than its architecture, as an older layout does."""
    is_misshapen = any(name in stored_shapes for name in unfilled(model, stored_shapes))
    return is_misshapen or bool(unplaced(model, stored_shapes))

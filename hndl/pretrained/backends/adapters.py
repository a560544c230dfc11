"""Put peft's adapters into a module. Exported source gets a copy of these functions, so they use nothing of HNDL's."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


def add_lora(model: nn.Module, settings: Mapping[str, Any]) -> nn.Module:
    """New adapters, which change no result until they are trained. `settings` are keywords of `peft.LoraConfig`."""
    import peft

    config = peft.LoraConfig(**{**settings, "target_modules": list(settings["target_modules"])})
    return peft.inject_adapter_in_model(config, model)


def attach_adapter(
    model: Any, settings: Mapping[str, Any], weights: Mapping[str, torch.Tensor] | None
) -> tuple[dict[str, tuple[int, ...] | None], list[str]]:
    """Add a saved adapter, as transformers' `from_pretrained` does. Without `weights`, its values are to be set later.

    Returns the adapter's tensors that the file does not fill, each with its stored shape if it has one, and the file's
    tensors that were left over.
    """
    import peft

    if weights is None and not isinstance(settings.get("init_lora_weights", True), bool):
        settings = {**settings, "init_lora_weights": True}  # some schemes decompose the weights, which takes values
    config = peft.PeftConfig.from_peft_type(**copy.deepcopy(dict(settings)))
    if weights is None:
        peft.inject_adapter_in_model(config, model)
        return {}, []
    if not hasattr(model, "load_adapter"):  # a timm model
        peft.inject_adapter_in_model(config, model)
        stored = {name.removeprefix("base_model.model."): tensor for name, tensor in weights.items()}
        result: Any = peft.set_peft_model_state_dict(model, stored)
        return dict.fromkeys(filter(is_adapter, result.missing_keys)), result.unexpected_keys
    # peft shortens the name of DoRA's magnitudes when it saves them, and transformers would leave them as they began.
    stored = {re.sub("(lora_magnitude_vector)$", r"\1.weight", name): weights[name] for name in weights}
    report = model.load_adapter(peft_config=config, adapter_state_dict=stored, ignore_mismatched_sizes=True)
    misshapen = {name: tuple(shape) for name, shape, _ in report.mismatched_keys}
    return dict.fromkeys(report.missing_keys) | misshapen, sorted(report.unexpected_keys)


def without_adapter(name: str) -> str:
    """The name that a tensor had before peft wrapped its layer."""
    return name.replace(".base_layer.", ".").replace(".original_module.", ".")


def is_adapter(name: str) -> bool:
    """Whether a tensor is an adapter's own. peft keeps those under the adapter's name."""
    return "default" in name.split(".")

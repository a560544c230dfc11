"""Choose where `lora=` puts its adapters, and word what goes wrong with those and with a checkpoint's own."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ...operator import Advice
from ...shapes import format_shape
from ...spelling import closest
from ...text import listing
from ...tracing.meta import CPU, META, to_meta
from ...values import brief, literal
from ..optional_imports import need
from ..request import gist, refuse
from ..sources.adapter_files import ADAPTER_CONFIG
from ..sources.source import ADAPTER, Source
from .adapters import add_lora, attach_adapter
from .backend import Absent, Assembly

_DEFAULTS = {"r": 8, "alpha": 8, "dropout": 0.0}
"""peft's own."""
_QUERIES_AND_VALUES = ("q_proj", "v_proj", "query", "value", "q_lin", "v_lin", "q", "v", "qkv", "qkv_proj", "c_attn")
_MOST_LISTED = 24


def with_lora(assembly: Assembly, lora: Mapping[str, Any], name: str, device: torch.device) -> Assembly:
    """Add the adapters that a call asks for, in place."""
    need("peft")
    model = assembly.model
    wanted = _DEFAULTS | dict(lora)
    targets = _named_targets(model, lora, name) if "targets" in lora else _usual_targets(assembly, name)
    assembly.lora = {
        "r": wanted["r"],
        "lora_alpha": wanted["alpha"],
        "lora_dropout": wanted["dropout"],
        "target_modules": targets,
    }
    try:
        with device:
            add_lora(model, assembly.lora)
    except Exception as error:
        remedy = 'name linear, convolution or embedding layers, as in lora={"r": 8, "targets": ("query", "value")}'
        raise refuse(f"peft cannot add these adapters to {name} ({gist(error)})", remedy, "lora") from error
    return assembly


def _matching(model: nn.Module, target: str) -> list[nn.Module]:
    """As in peft, a target is a submodule's path or its last steps."""
    return [module for path, module in model.named_modules() if f".{path}".endswith(f".{target}")]


def _is_linear(module: nn.Module) -> bool:
    """GPT-2's `Conv1D` is one. The last layer of `nn.MultiheadAttention` is never called, so that is adapted whole."""
    is_inner = type(module).__name__ == "NonDynamicallyQuantizableLinear"
    is_plain = isinstance(module, nn.Linear | nn.MultiheadAttention) or type(module).__name__ == "Conv1D"
    return is_plain and not is_inner


def _is_convolution(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) and module.groups == 1


def _named_targets(model: nn.Module, lora: Mapping[str, Any], name: str) -> list[str]:
    """peft passes over a target that names nothing, as long as another names something."""
    targets = [lora["targets"]] if isinstance(lora["targets"], str) else list(lora["targets"])
    layers = [path for path, module in model.named_modules() if _is_linear(module) or _is_convolution(module)]
    choices = list(dict.fromkeys(last_word(path) for path in layers))
    remedy = f"its layers are called {listing(choices, most=_MOST_LISTED)}"
    if not targets:
        raise refuse("lora has no targets", remedy, "lora")
    for target in targets:
        if _matching(model, target):
            continue
        advice = []
        if meant := closest(target, choices):
            corrected = {**lora, "targets": tuple(meant if other == target else other for other in targets)}
            advice = [Advice(f"write {literal(meant)}", arguments={"lora": corrected})]
        raise refuse(f"{name} has no layer {brief(target)} for lora to adapt", remedy, "lora", *advice)
    return targets


def last_word(path: str) -> str:
    """A layer's own name, with its parent's if that is only a number."""
    steps = path.split(".")
    return ".".join(steps[-2:]) if steps[-1].isdigit() else steps[-1]


def _usual_targets(assembly: Assembly, name: str) -> list[str]:
    """peft's choice for the architecture; or else attention's queries and values, linear layers or convolutions."""
    model = assembly.model
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    from_peft = need("peft.utils").TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model_type, ())
    for names in (from_peft if isinstance(from_peft, list) else (), _QUERIES_AND_VALUES):
        usable = [target for target in names if (found := _matching(model, target)) and all(map(_is_linear, found))]
        if usable:
            return usable

    trunk = set(model.get_submodule(assembly.root).modules())
    classifier = model.get_classifier() if hasattr(model, "get_classifier") else None  # type: ignore[operator]
    for is_wanted in (_is_linear, _is_convolution):
        layers = [(path, module) for path, module in model.named_modules() if module in trunk and is_wanted(module)]
        if paths := [path for path, module in layers if path and module is not classifier]:
            return paths
    raise refuse(f"{name} has no linear layer or convolution for lora to adapt", "remove lora=", "lora")


def attach_own_adapter(model: nn.Module, source: Source, *, on_meta: bool) -> Absent:
    """Add the adapter that comes with a checkpoint, if one does. Returns its tensors that stayed as they began."""
    settings = source.extras.adapter
    if settings is None:
        return {}
    _check_settings(settings, source.name)
    weights = None if on_meta else source.part(ADAPTER)
    try:
        with META if on_meta else CPU:
            unfilled, left_over = attach_adapter(model, settings, weights)
    except Exception as error:
        message = f"peft cannot put the adapter of {source.name} on its checkpoint ({gist(error)})"
        raise refuse(message, "check that they belong together, or upgrade peft", "source") from error
    if strays := [name for name in left_over if _belongs_on_a_layer(name, model)]:
        message = f"the adapter of {source.name} has tensors that its {ADAPTER_CONFIG} has no place for: "
        raise refuse(message + listing(strays, most=2), "use the settings that it was saved with", "source")
    if on_meta:
        to_meta(model)
    return {name: f"stored as {format_shape(shape)}" if shape else "" for name, shape in sorted(unfilled.items())}


def _check_settings(settings: Mapping[str, Any], name: str) -> None:
    """peft drops the settings of its later releases with a warning, although they may change the result."""
    cls = need("peft").PEFT_TYPE_TO_CONFIG_MAPPING.get(settings["peft_type"])
    known = {field.name for field in dataclasses.fields(cls)} if cls else set()
    if unknown := [key for key, value in settings.items() if value and key not in known]:
        what = f"the setting {unknown[0]}" if cls else f"the kind {settings['peft_type']}"
        raise refuse(f"peft {need('peft').__version__} does not know {what} of {name}", "upgrade peft", "source")


def _belongs_on_a_layer(name: str, model: nn.Module) -> bool:
    """The tensors for a head that is not built are rightly left over, but not those for a layer that is."""
    layers = [path for path, module in model.named_modules() if _is_linear(module) or _is_convolution(module)]
    return any(f".{path}.lora_" in f".{name}" for path in layers)


def adapter_in_words(settings: Mapping[str, Any]) -> str:
    """Such as `LoRA, rank 8, on query and value`."""
    kind = "DoRA" if settings.get("use_dora") else str(settings["peft_type"]).replace("LORA", "LoRA")
    words = [kind]
    if settings.get("r"):
        words.append(f"rank {settings['r']}")
    if isinstance(targets := settings.get("target_modules"), list):
        words.append("on " + listing(sorted({last_word(str(target)) for target in targets}), most=4))
    return ", ".join(words)

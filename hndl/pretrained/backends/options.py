"""Check `options=`. Both libraries pass over some keys that they do not know, and let others fetch or import code."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NoReturn

from torch import nn

from ...operator import Advice
from ...spelling import closest
from ...text import did_you_mean
from ...values import brief, literal
from ..request import Refusal, Request, refuse
from .configs import IGNORED

# The options that HNDL has an argument for, each with what to write.
_INSTEAD = {
    "in_chans": "in_channels=",
    "num_channels": "in_channels=",
    "features_only": "layers=",
    "out_indices": "layers=",
    "output_hidden_states": "layers=",
    "output_attentions": "attention_maps=",
    "dtype": "the network's dtype",
    "torch_dtype": "the network's dtype",
    "device": "the model's device",
    "pretrained": "another source",
    "pretrained_cfg": "another source",
    "pretrained_cfg_overlay": "another source",
    "checkpoint_path": "another source",
    "model_type": "another source",
    "transformers_weights": "another source",
}
_NEVER = ("_", "cache_dir", "trust_remote_code", "quantization", "fusion", "pretrained_", "feature_cls", "use_kernel")
"""How the other keys start that could fetch something, run code, or change what kind of module is made."""
_NAMES_A_CHECKPOINT = ("backbone", "backbone_kwargs", "name_or_path")
_NO_SUCH_OPTION = "no_such_option"


def check_allowed(request: Request) -> None:
    for key, value in _all_items(request.options):
        if key in _INSTEAD:
            advice = []
            if _INSTEAD[key] == "in_channels=" and key in request.options:
                others = {name: other for name, other in request.options.items() if name != key}
                arguments = {"in_channels": value, "options": others or None}
                advice = [Advice(f"write in_channels={literal(value)}", arguments=arguments)]
            raise refuse(f"{key} cannot be set in options", f"use {_INSTEAD[key]}", "options", *advice)
        if key.startswith((*IGNORED, *_NEVER)) or key in _NAMES_A_CHECKPOINT:
            message = f"{key} cannot be set in options, since it could fetch or run code, or change what a pass returns"
            raise refuse(message, "remove it; for such a module, register a provider", "options")


def _all_items(options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in options.items():
        yield key, value
        if isinstance(value, Mapping) and not key.endswith(("2label", "2id")):
            yield from _all_items(value)


def check_for_transformers(options: Mapping[str, Any], config: Any, name: str) -> None:
    """`config` is the checkpoint's own. A mapping for one of its parts, such as `text_config`, is checked likewise."""
    known = transformers_options(config)
    for key, value in options.items():
        if key not in known:
            parts = [
                part for part in sorted(config.sub_configs) if key in transformers_options(getattr(config, part, None))
            ]
            if parts:
                remedy = f"write it for a part, as in options={literal({parts[0]: {key: value}})}"
                raise refuse(f"only the parts of {name} have the option {brief(key)}", remedy, "options")
            _unknown(key, options, known, name)
        if isinstance(value, Mapping) and hasattr(part := getattr(config, key), "sub_configs"):
            check_for_transformers(value, part, f"{key} of {name}")


def transformers_options(config: Any) -> dict[str, Any]:
    """The options that a configuration has, with their values."""
    if not hasattr(config, "to_dict"):
        return {}
    names = [*config.to_dict(), *config.attribute_map, "num_labels"]
    usable = [name for name in names if name not in _INSTEAD and not name.startswith((*IGNORED, *_NEVER))]
    return {name: getattr(config, name) for name in usable if hasattr(config, name) and name != "transformers_version"}


def check_for_timm(options: Mapping[str, Any], construct: Callable[..., nn.Module], name: str) -> None:
    """Most of timm's architectures refuse a keyword that they do not know, which tells more than their signatures."""
    known = timm_options(construct())
    if not (doubtful := [key for key in options if key not in known]):
        return
    is_strict = _is_unexpected(construct, _NO_SUCH_OPTION, 1)
    for key in doubtful:
        if not is_strict or _is_unexpected(construct, key, options[key]):
            _unknown(key, options, known, name)


def _is_unexpected(construct: Callable[..., nn.Module], key: str, value: object) -> bool:
    try:
        construct(**{key: value})
    except Refusal as refusal:
        return isinstance(refusal.__cause__, TypeError | AssertionError) and key in str(refusal.__cause__)
    return False


def timm_options(model: nn.Module) -> dict[str, Any]:
    """The keywords of a timm model's class, and the fields of its configuration, with their defaults."""
    found: dict[str, Any] = {}
    for cls in type(model).__mro__[:-2]:  # without nn.Module and object
        for parameter in list(inspect.signature(vars(cls).get("__init__", lambda self: None)).parameters.values())[1:]:
            if dataclasses.is_dataclass(parameter.annotation):
                found |= {field.name: field.default for field in dataclasses.fields(parameter.annotation)}
            elif parameter.kind is not parameter.VAR_KEYWORD and parameter.kind is not parameter.VAR_POSITIONAL:
                found.setdefault(parameter.name, parameter.default)
    return {name: default for name, default in found.items() if name not in _INSTEAD}


def _unknown(key: str, options: Mapping[str, Any], known: Collection[str], name: str) -> NoReturn:
    advice = []
    if meant := closest(key, known):
        corrected = {meant if other == key else other: value for other, value in options.items()}
        advice = [Advice(f"write {literal(meant)}", arguments={"options": corrected})]
    raise refuse(f"{name} has no option {brief(key)}", did_you_mean(key, known, "its options"), "options", *advice)

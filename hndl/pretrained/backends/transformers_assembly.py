"""Choose which part of a transformers model a call runs, and with which keywords."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

from torch import nn

from ...operator import Advice
from ...text import listing
from ..request import DECODER_IDS, SENTENCE, Request, refuse
from . import configs
from .backend import Assembly
from .transformers_run import Run

_TOWERS = {
    "vision": ("vision_model", "vision_tower", "vision_encoder", "visual"),
    "text": ("text_model", "language_model", "text_encoder"),
    "audio": ("audio_model", "audio_tower"),
}
"""What the towers of a model with several are called, most usual name first."""
_PARTS = {"vision": ("vision_", "visual"), "text": ("text_", "language_"), "audio": ("audio_",)}
"""How the names of the submodules that belong to each tower start."""
_INPUTS = {"vision": "pixel_values", "text": "input_ids", "audio": "input_features"}
EMBEDDERS = {"vision": "get_image_features", "text": "get_text_features", "audio": "get_audio_features"}


def assemble(model: Any, route: str, request: Request, name: str) -> Assembly:
    """Choose what to call, and drop the towers or the decoder that this leaves out."""
    component = request.component
    base = model.base_model if route == "head" else model
    root = path = path_of(model, base)
    if tower := _tower(base, component, name, required=route != "head"):
        root = f"{root}.{tower}".lstrip(".")
    if request.decodes and not takes_decoder_ids(base):
        advice = Advice(f"remove {DECODER_IDS}=", arguments={DECODER_IDS: None}, likely=True)
        raise refuse(f"{name} has no decoder that takes ids of its own", "", "source", advice)
    if route == "head" or request.decodes:
        path = ""
    elif tower:
        path = "" if route == "embeds" else root
        others = tuple(start for kind, starts in _PARTS.items() if kind != component for start in starts)
        _drop(model, [child for child, _ in model.named_children() if child.startswith(others)])
    elif takes_decoder_ids(model):
        path = path_of(model, model.get_encoder())
        _drop(model, [child for child, _ in model.named_children() if path and child == "decoder"])

    # With no padding id, a classifier that reads the last token refuses batches, or reads the padding.
    scores_last_token = route == "head" and _reads_last_token_without_padding_id(model)
    if scores_last_token:
        path = path_of(model, base)

    target = model.get_submodule(path)
    trunk = model.get_submodule(root)
    method = EMBEDDERS[component] if route == "embeds" else ""
    keywords = set(inspect.signature(getattr(target, method or "forward")).parameters)
    declared_input = _INPUTS[component] if tower else getattr(target, "main_input_name", model.main_input_name)
    input_name = _input_name(declared_input, keywords, name)
    if "kwargs" in keywords:  # a head passes on the keywords that it does not name
        keywords |= set(inspect.signature(trunk.forward).parameters)

    options = {"use_cache": False}
    if not request.native_size:
        options["interpolate_pos_encoding"] = True
    options = {key: value for key, value in options.items() if key in keywords}
    if request.attention_maps:
        options["output_attentions"] = True
    hides_nothing = shuffles_patches(trunk) and trunk.config.mask_ratio == 0
    run = Run(
        path=path,
        method=method,
        input=input_name,
        options=options,
        masked=input_name == "input_ids" and "attention_mask" in keywords,
        scores_last_token=scores_last_token,
        embeds_sentence=route == SENTENCE,
        unshuffled_patch=trunk.config.patch_size if hides_nothing else 0,
    )
    closing_id = configs.token_id(getattr(trunk, "config", model.config), "eos")
    return Assembly(model, run, root, reads_values=True, closing_id=closing_id)


def _input_name(declared: object, keywords: set[str], name: str) -> str:
    """The keyword that takes the input. Some models declare one that their `forward` does not have."""
    keyword = declared
    if not isinstance(keyword, str) or keyword not in keywords:
        keyword = next((known for known in configs.KINDS if known in keywords), keyword)
    if not isinstance(keyword, str) or keyword not in configs.KINDS:
        message = f"{name} takes {keyword} as its input, which is not text, an image or audio"
        raise refuse(message, "wrap it in a module that takes one tensor, and register a provider", "source")
    return keyword


def _tower(base: nn.Module, component: str, name: str, required: bool) -> str:
    """The name of the submodule that `component=` picks, or nothing for a model without towers."""
    children = dict(base.named_children())
    towers = {kind: child for kind, usual in _TOWERS.items() for child in reversed(usual) if child in children}
    if len(towers) < 2 or component in towers or not required:
        return towers.get(component, "")
    advice = [Advice(f'write component="{kind}"', arguments={"component": kind}) for kind in towers]
    choices = listing([f'component="{kind}"' for kind in towers], "or")
    lacking = f"no {component} tower" if component else f"{len(towers)} towers"
    raise refuse(f"{name} has {lacking}", f"choose one with {choices}", "component", *advice)


def _reads_last_token_without_padding_id(model: Any) -> bool:
    if not type(model).__name__.endswith("SequenceClassification") or not hasattr(model, "score"):
        return False
    return configs.token_id(model.config.get_text_config(), "pad") is None


def shuffles_patches(model: Any) -> bool:
    """Whether it is a masked autoencoder, which hides random patches even in eval mode."""
    has_ratio = hasattr(getattr(model, "config", None), "mask_ratio")
    return (
        has_ratio and "noise" in inspect.signature(model.forward).parameters and model.main_input_name == "pixel_values"
    )


def takes_decoder_ids(model: Any) -> bool:
    """DETR calls itself an encoder-decoder too, but its decoder needs no input, so it runs as a whole."""
    return "decoder_input_ids" in inspect.signature(model.forward).parameters


def path_of(model: nn.Module, part: nn.Module) -> str:
    return next((path for path, module in model.named_modules() if module is part), "")


def _drop(model: nn.Module, names: Iterable[str]) -> None:
    for name in names:
        delattr(model, name)

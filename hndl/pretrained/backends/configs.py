"""Read a transformers configuration: which classes it names, and what its model takes as input."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from ...values import brief
from ..optional_imports import need
from ..request import gist, refuse
from ..sources.source import Source
from .loaders import transformers_config

KINDS = {
    "input_ids": "text",
    "pixel_values": "image",
    "pixel_values_videos": "video",
    "input_values": "audio",
    "input_features": "audio",
}
"""The kind of input that each of transformers' keywords takes."""

_ADAPTER_TASKS = {
    "SEQ_CLS": "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLS": "TOKEN_CLASSIFICATION",
    "QUESTION_ANS": "QUESTION_ANSWERING",
    "CAUSAL_LM": "CAUSAL_LM",
    "SEQ_2_SEQ_LM": "SEQ_TO_SEQ_CAUSAL_LM",
}
"""For each of peft's task types, how transformers calls its table of heads."""

# These can name kernels to download and run, fetch another checkpoint, or change what a forward pass returns.
IGNORED = (
    "attn_implementation",
    "experts_implementation",
    "use_pretrained_backbone",
    "return_dict",
    "torchscript",
    "output_attentions",
    "output_hidden_states",
    "gradient_checkpointing",
    "auto_map",
)


def read_config(source: Source, keywords: Mapping[str, Any]) -> Any:
    """The configuration, changed by these keywords."""
    transformers = need("transformers")
    model_type = source.config["model_type"]
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        if "auto_map" in source.config:
            message = f"{source.name} needs Python code from its own repository, and a checkpoint's code is never run"
            raise refuse(message, "if you trust that code, build the module yourself and register a provider", "source")
        message = f"transformers {transformers.__version__} does not know the model type {brief(model_type)}"
        raise refuse(f"{message} of {source.name}", "upgrade transformers", "source")
    if source.config.get("quantization_config"):
        message = f"{source.name} is quantized, so its tensors are not the weights that its architecture expects"
        raise refuse(message, "use the checkpoint that it was made from", "source")
    try:
        return transformers_config(cleaned(source.config), keywords)
    except Exception as error:
        message = f"transformers cannot read the configuration of {source.name} ({gist(error)})"
        raise refuse(message, "check config.json, or upgrade transformers", "source") from error


def cleaned(data: Any) -> Any:
    """A configuration, or a value in one, without the settings that are ignored."""
    if isinstance(data, list):
        return [cleaned(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.keys() == {"__float__"}:  # how transformers writes infinity
        return float(data["__float__"])
    return {key: cleaned(value) for key, value in data.items() if not key.lstrip("_").startswith(IGNORED)}


def classes_of(config: Any) -> tuple[Any, Any]:
    """The base model's class, and that of the head which the checkpoint declares. Either may be `None`."""
    transformers = need("transformers")
    declared = None
    for name in config.architectures or ():
        found = getattr(transformers, name, None) if isinstance(name, str) and name[:1].isupper() else None
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            declared = declared or found
    bases = transformers.MODEL_MAPPING.get(type(config), declared)
    if not isinstance(bases, tuple | list):
        bases = (bases,)
    if declared in bases:
        return declared, None
    return bases[0], declared


def head_for_adapter(config: Any, adapter: Mapping[str, Any]) -> Any:
    """The class that an adapter was trained in, if it has a head. It may not be the one that its base declares."""
    transformers = need("transformers")
    if mapping := _ADAPTER_TASKS.get(str(adapter.get("task_type"))):
        return getattr(transformers, f"MODEL_FOR_{mapping}_MAPPING").get(type(config), None)
    declaring = copy.copy(config)
    declaring.architectures = [(adapter.get("auto_mapping") or {}).get("base_model_class")]
    return classes_of(declaring)[1]


def input_axes(name: str, config: Any) -> dict[str, Any]:
    """The `kind`, `axes` and `native` of the `Architecture` of a model whose main input is called `name`."""
    kind = KINDS[name]
    if kind == "text":
        return {"kind": kind, "axes": ["T"]}
    if kind == "audio":
        return {"kind": kind, "axes": _audio_axes(name, config)}
    backbone = getattr(config, "backbone_config", None)
    channels = _number(config, "num_channels", "in_channels") or _number(backbone, "num_channels") or 3
    frames = _number(config, "num_frames")
    if kind == "video" or frames:
        return {"kind": "video", "axes": [frames or "T", channels, "H", "W"], "native": _native_size(config)}
    return {"kind": kind, "axes": [channels, "H", "W"], "native": _native_size(config)}


def _audio_axes(name: str, config: Any) -> list[int | str] | None:
    mel_bins = _number(config, "num_mel_bins")
    if name == "input_values":
        return [_number(config, "max_length") or "T", mel_bins] if mel_bins else ["L"]
    if mel_bins and config.model_type == "whisper":
        return [mel_bins, 2 * config.max_source_positions]
    if width := _number(config, "feature_projection_input_dim", "input_feat_per_channel"):
        return ["T", width]
    return None


def _native_size(config: Any) -> list[int] | None:
    # Old files carry an image_size that their architecture never had, and that is not the size they were trained at.
    if "image_size" not in inspect.signature(type(config)).parameters:
        return None
    size = config.image_size
    if isinstance(size, int):
        return [size, size]
    if isinstance(size, list | tuple) and len(size) == 2:
        return list(size)
    return None


def max_length(model: Any) -> int | None:
    """The most tokens that a text model has positions for. Tracing cannot find it, since it reads no indices."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if isinstance(getattr(table, "padding_idx", None), int) and table is not None:
        return table.weight.shape[0] - table.padding_idx - 1  # RoBERTa's positions start after the padding id
    return _number(model.config, "max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")


def decoder_length(model: Any) -> int | None:
    """The most tokens that the decoder of an encoder-decoder has positions for."""
    config = getattr(model.config, "decoder", model.config)
    return _number(config, "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings")


def reads_pairs(config: Any) -> bool:
    """GPT-2 takes `token_type_ids` too, but has no table for them and was not trained with any."""
    return (_number(config, "type_vocab_size") or 0) > 1 or config.model_type in ("xlnet", "funnel")


def vocabulary(config: Any) -> int | None:
    return _number(config, "vocab_size")


def token_id(config: Any, role: str) -> int | None:
    """The id of the `pad` or `eos` token, if it has one that is in the vocabulary."""
    found = getattr(config, f"{role}_token_id", None)
    size = vocabulary(config)
    if isinstance(found, int) and found >= 0 and (size is None or found < size):
        return found
    return None


def _number(config: Any, *names: str) -> int | None:
    """The first of these settings that is a positive integer."""
    for name in names:
        value = getattr(config, name, None)
        if type(value) is int and value > 0:
            return value
    return None

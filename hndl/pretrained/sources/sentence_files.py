"""Read what sentence-transformers saves beside a transformer: its modules, and the settings that `encode` follows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import HNDLError
from ...values import brief
from ..request import Refusal, is_inside, refuse
from .folders import Folder
from .processor_files import TOKENIZER, load_processor

MODULES = "modules.json"
WITH_WEIGHTS = ("Dense", "LayerNorm")
_KNOWN = ("Pooling", "Normalize", "Dropout", *WITH_WEIGHTS)
_TRANSFORMER_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# The settings of the first module that leave `encode` as it is, each with the value that it may have.
_HARMLESS: dict[str, Any] = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "backend": "torch",
}
_IRRELEVANT = ("unpad_inputs", "query_length", "document_length")
"""They change how it is computed, or only `encode_query` and `encode_document`."""
_PLAIN_TEXT = {"method": "forward", "method_output_name": "last_hidden_state"}
_REMEDY = 'use output="features", or register the SentenceTransformer as a provider'


@dataclass(frozen=True)
class SentenceSettings:
    """It is plain data, so that a saved model can hold it."""

    modules: list[dict[str, Any]]
    """Those after the transformer, each with its `kind`, its `path` and its `settings`."""
    max_length: int | None = None
    lower_case: bool = False
    prompt: str = ""
    """What is put before every text."""
    skipped_tokens: int = 0
    """How many tokens at the start the pooling leaves out, where that is not to include the prompt."""
    truncate_dim: int | None = None
    problem: str = ""
    """Why its result cannot be given. The transformer's own outputs still can."""


def transformer_path(folder: Folder) -> str:
    """Where the transformer is. Old releases gave it a folder of its own."""
    modules = folder.json(MODULES, list)
    first = modules[0] if modules and isinstance(modules[0], dict) else {}
    kind = str(first.get("type", "Transformer")).rpartition(".")[2]
    if kind != "Transformer":
        message = f"{folder.name} is a sentence-transformers model that starts with a {kind}, not with a transformer"
        raise refuse(message, "register it as a provider", "source")
    path = first.get("path", "")
    return path if isinstance(path, str) and is_inside(path) else ""


def read_sentence_settings(folder: Folder, transformer: Folder, config: Mapping[str, Any]) -> SentenceSettings | None:
    """`None` if it is no model for sentence embeddings."""
    if not folder.has(MODULES):
        return None
    general = folder.json("config_sentence_transformers.json")
    if general.get("model_type", "SentenceTransformer") != "SentenceTransformer":  # a reranker, say
        return None
    first: dict[str, Any] = next(filter(None, map(transformer.json, _TRANSFORMER_FILES)), {})
    try:
        return _settings(folder, transformer, config, general, dict(first))
    except HNDLError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError):
        message = f"the files that sentence-transformers wrote in {folder.name} do not have its form"
        raise refuse(message, "copy or save the checkpoint again", "source") from None


def refusal_of(name: str, settings: SentenceSettings) -> Refusal:
    return refuse(f"the sentence embedding of {name} cannot be given: {settings.problem}", _REMEDY, "output")


def _settings(
    folder: Folder, transformer: Folder, config: Mapping[str, Any], general: Mapping[str, Any], first: dict[str, Any]
) -> SentenceSettings:
    for_tokenizer = dict(first.pop("tokenizer_args", None) or first.pop("processor_kwargs", None) or {})
    max_length = for_tokenizer.pop("model_max_length", first.pop("max_seq_length", None))
    if max_length is None:  # newer releases keep it with the tokenizer
        max_length = transformer.json("tokenizer_config.json").get("model_max_length")
    lower_case = bool(first.pop("do_lower_case", False))
    prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""

    entries = folder.json(MODULES, list)
    problem = _unknown_module(entries) or _unknown_setting(first | for_tokenizer)
    modules = [_module(folder, entry) for entry in entries[1:] if is_inside(entry["path"])]
    skipped_tokens = 0
    if prompt and any(module["settings"].get("include_prompt") is False for module in modules):
        tokenizer = load_processor([transformer], TOKENIZER, config)
        ids = tokenizer(prompt.lower() if lower_case else prompt)["input_ids"]
        skipped_tokens = len(ids) - (ids[-1] in tokenizer.all_special_ids)
    return SentenceSettings(
        modules=modules,
        max_length=int(max_length) if max_length and 0 < max_length < 2**31 else None,  # a huge one stands for none
        lower_case=lower_case,
        prompt=str(prompt),
        skipped_tokens=skipped_tokens,
        truncate_dim=general.get("truncate_dim"),
        problem=problem,
    )


def _module(folder: Folder, entry: Mapping[str, Any]) -> dict[str, Any]:
    kind = entry["type"].rpartition(".")[2]
    settings = folder.below(entry["path"]).json("config.json") if kind in _KNOWN else {}
    if not settings and kind in ("Pooling", *WITH_WEIGHTS):
        folder.check_listing()
        message = f"{folder.name} lacks {entry['path']}/config.json, which {MODULES} calls for"
        raise refuse(message, "copy the checkpoint again, with its folders", "source")
    return {"kind": kind, "path": entry["path"], "settings": settings}


def _unknown_module(entries: list[dict[str, Any]]) -> str:
    for position, entry in enumerate(entries):
        kind = entry["type"].rpartition(".")[2]
        if not entry["type"].startswith("sentence_transformers."):
            return f"its module {brief(entry['type'])} is code of its own, which is never run"
        if kind not in (_KNOWN if position else ("Transformer",)) or not is_inside(entry["path"]):
            return f"HNDL has no counterpart of its module {kind}"
    if [entry["type"].rpartition(".")[2] for entry in entries].count("Pooling") != 1:
        return "it does not pool its tokens exactly once"
    return ""


def _unknown_setting(settings: dict[str, Any]) -> str:
    modalities = settings.pop("modality_config", None) or {"text": _PLAIN_TEXT}
    if modalities != {"text": _PLAIN_TEXT}:
        return "it does not read plain text alone"
    for name, value in settings.items():
        if value and name not in _IRRELEVANT and value != _HARMLESS.get(name):
            return f"HNDL does not follow its setting {name}={brief(value)}"
    return ""

"""Checkpoints whose configuration has a `model_type`."""

from __future__ import annotations

import inspect
import re
from typing import Any

import torch
from torch import nn

from ...text import shorten
from ...tracing.meta import CPU, META, replace_tensors, to_meta
from ..optional_imports import CONSTRUCTING, need
from ..request import DECODER_IDS, SENTENCE, TOKEN_TYPES, Refusal, gist, refuse
from ..sources.sentence_files import WITH_WEIGHTS, SentenceSettings, refusal_of
from ..state_dicts.finding import Found, as_it_stands, likeliest
from ..state_dicts.reading import Contents
from . import configs
from .adapting import attach_own_adapter
from .backend import OTHER, READS, TAPS, Absent, Architecture, Assembly, Published, submodules
from .loaders import change_channels, load_transformers
from .options import check_allowed, check_for_transformers, transformers_options
from .sentence import add_sentence_head
from .transformers_assembly import EMBEDDERS, assemble, path_of, shuffles_patches, takes_decoder_ids
from .transformers_run import Run
from .transformers_weights import absent_before_loading, absent_of, check_depth

_RECURRENT = re.compile("Mamba|Rwkv|Rglru|LSTM|DeltaNet")
_COMPONENTS = {"image": "vision", "video": "vision", "text": "text", "audio": "audio"}


class Transformers(Published):
    """The routes are `base` (or its tower, or its encoder), `head`, `embeds` (a tower's projection) and `sentence`."""

    def prepare(self) -> None:
        need("transformers.utils.logging")

    def describe(self) -> Architecture:
        self._check_options()
        model = self.on_meta("base", torch.float32)
        has_decoder = takes_decoder_ids(model)
        decoder_length = configs.decoder_length(model) if has_decoder else None
        assembly = self._finish(model, "base", torch.float32, on_meta=True)
        assert isinstance(assembly.run, Run)
        called = model.get_submodule(assembly.run.path)
        reader = model.get_encoder() if self.request.decodes else called
        intake = self._intake(assembly.run.input, reader, getattr(reader, "config", model.config))

        if assembly.changed_convolution:
            intake["own_channels"] = assembly.changed_convolution[1]
        ports = [DECODER_IDS] if has_decoder else []
        if intake["kind"] == "text" and TOKEN_TYPES in inspect.signature(called.forward).parameters:
            ports.append(TOKEN_TYPES)
        else:
            intake.pop("reads_pairs", None)
        return Architecture(
            modules=submodules(model.get_submodule(assembly.root)),
            routes=self._routes(assembly, intake["kind"]),
            has_decoder=has_decoder,
            decoder_length=decoder_length,
            ports=ports,
            steadying_options={"mask_ratio": 0.0} if shuffles_patches(called) else {},
            **intake,
        )

    def _intake(self, keyword: str, reader: nn.Module, config: Any) -> dict[str, Any]:
        """The fields of the `Architecture` that say what it reads."""
        intake = configs.input_axes(keyword, config)
        if self.request.component not in ("", _COMPONENTS[intake["kind"]]):
            message = f"{self.name} reads {intake['kind']} input, and has no {self.request.component} tower"
            raise refuse(message, "remove component=", "component")
        if intake["kind"] == "text":
            intake |= {
                "takes_ids": True,
                "max_length": configs.max_length(reader),
                "pad_id": configs.token_id(config, "pad"),
                "vocabulary": configs.vocabulary(config),
                "reads_pairs": configs.reads_pairs(config),
                "recurrent": any(_RECURRENT.search(type(module).__name__) for module in reader.modules()),
            }
        elif intake["kind"] == "image":
            intake["own_channels"] = intake["axes"][0]
            intake["axes"][0] = self.request.in_channels or intake["axes"][0]
        return intake

    def _routes(self, assembly: Assembly, kind: str) -> dict[str, list[str]]:
        head = ["head"] if self._classes()[1] else []
        embeds = ["embeds"] if assembly.root and hasattr(assembly.model, EMBEDDERS[self.request.component]) else []
        routes = {"features": ["base"], "pooled": ["base"], "logits": head or ["base"], "embeds": embeds or head}
        sentence = self.source.extras.sentence
        is_offered = sentence and not sentence.problem
        if kind == "text" and not self.request.decodes and (is_offered or self.request.wants_sentence):
            routes = {SENTENCE: [SENTENCE], **routes}
        return routes | {TAPS: ["base"], OTHER: ["base", *head]}

    def _check_options(self) -> None:
        if not self.request.options:
            return
        check_allowed(self.request)
        check_for_transformers(self.request.options, configs.read_config(self.source, {}), self.name)
        try:
            configs.read_config(self.source, self.keywords)
        except Refusal as refusal:
            message = f"transformers refuses these options for {self.name} ({gist(refusal.__cause__ or refusal)})"
            raise refuse(message, "give each a value of the kind that its configuration has", "options") from refusal

    def option_values(self) -> dict[str, Any]:
        return transformers_options(configs.read_config(self.source, {}))

    @property
    def keywords(self) -> dict[str, Any]:
        """What `from_pretrained` would be given to change the configuration."""
        keywords: dict[str, Any] = {}
        if self.source.extras.labels:
            keywords["num_labels"] = self.source.extras.labels
        if self.request.attention_maps:
            keywords["attn_implementation"] = "eager"  # the fused kernels never hold the maps
        return keywords | self.request.options

    def search(self, contents: Contents) -> Found:
        base = self.on_meta("base", torch.float32)
        names = base.state_dict().keys()
        own_prefix = f"{base.base_model_prefix}."
        whole = as_it_stands(contents)
        if whole and not self.request.key and any(name.removeprefix(own_prefix) in names for name in whole.names):
            return whole
        return likeliest(contents, names, self.name, self.request.key, inner=own_prefix)

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return self._finish(self.on_meta(route, dtype), route, dtype, on_meta=True)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        cls, config = self._class(route)
        tensors = self.stored_tensors()
        try:
            with CONSTRUCTING:
                model, report = load_transformers(cls, config, tensors, dtype)
        except Exception as error:
            message = f"transformers cannot load the weights of {self.name} ({gist(error)})"
            raise refuse(message, "check that the configuration and the weights belong together", "source") from error
        check_depth(model, report["unexpected_keys"], self.request, self.name)
        absent = absent_of(model, report["missing_keys"], report["mismatched_keys"])
        assembly = self._finish(model, route, dtype, on_meta=False)
        assembly.absent |= absent
        return assembly

    def _finish(self, model: Any, route: str, dtype: torch.dtype, *, on_meta: bool) -> Assembly:
        """Add to the library's module what the other files and the call ask for."""
        absent = attach_own_adapter(model, self.source, on_meta=on_meta)
        assembly = assemble(model, route, self.request, self.name)
        assembly.absent = absent
        if path := self.first_convolution(assembly):
            assembly.changed_convolution = path, model.get_submodule(path).in_channels
            change_channels(model, path, self.request.in_channels)
        if route == SENTENCE:
            weights = [] if on_meta else [self.source.part(path) for path in self.sentence_parts()]
            try:
                with META if on_meta else CPU:
                    add_sentence_head(model, self.sentence_settings(), dtype, *weights)
            except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
                reason = shorten(" ".join(str(error).split()), 240)
                raise refusal_of(self.name, SentenceSettings([], problem=reason)) from error
        return assembly

    def first_convolution(self, assembly: Assembly) -> str | None:
        """The path of the convolution that `in_channels` changes."""
        if not self.request.in_channels:
            return None
        assert isinstance(assembly.run, Run)
        trunk = assembly.model.get_submodule(assembly.root)
        config = getattr(trunk, "config", assembly.model.config)
        intake = configs.input_axes(assembly.run.input, getattr(config, "encoder", config))
        if intake["kind"] != "image":
            raise refuse(
                f"in_channels= is for images, but {self.name} reads {READS[intake['kind']]}", "remove it", "in_channels"
            )
        for module in trunk.modules():
            if isinstance(module, nn.Conv2d) and module.in_channels == intake["axes"][0] and module.groups == 1:
                return path_of(assembly.model, module)
        message = f"{self.name} does not start with a convolution, so in_channels= has nothing to adapt"
        raise refuse(message, f"put conv({intake['axes'][0]}, 1) in front of it instead", "in_channels")

    def sentence_settings(self) -> dict[str, Any]:
        """The arguments of `SentenceHead`. sentence-transformers has a default for a checkpoint that is not its own."""
        settings = self.source.extras.sentence
        if settings is None:
            config = self.source.config
            declared, *_ = config.get("architectures") or [""]
            is_causal = str(declared).endswith("ForCausalLM") and config.get("is_causal", True)
            pooling = {"kind": "Pooling", "settings": {"pooling_mode": "lasttoken" if is_causal else "mean"}}
            settings = SentenceSettings([pooling])
        return {
            "modules": settings.modules,
            "skipped_tokens": settings.skipped_tokens,
            "truncate_dim": settings.truncate_dim,
        }

    def sentence_parts(self) -> list[str]:
        """The paths of the modules after the transformer that have weights."""
        return [module["path"] for module in self.sentence_settings()["modules"] if module["kind"] in WITH_WEIGHTS]

    def absent(self, route: str) -> Absent | None:
        if (header := self.stored_shapes()) is None:
            return None
        return absent_before_loading(self.on_meta(route, torch.float32), header)

    def _classes(self) -> tuple[Any, Any, Any]:
        """The base model's class, the head's if there is one, and the configuration."""
        config = configs.read_config(self.source, self.keywords)
        base, head = configs.classes_of(config)
        if base is None:
            message = f"transformers has no model class for the configuration of {self.name}"
            raise refuse(message, 'name the class under "architectures" in config.json', "source")
        if self.source.extras.adapter and "architectures" not in self.request.options:
            head = configs.head_for_adapter(config, self.source.extras.adapter) or head
        return base, head, config

    def _class(self, route: str) -> tuple[Any, Any]:
        base, head, config = self._classes()
        return head if route == "head" else base, config

    def on_meta(self, route: str, dtype: torch.dtype) -> Any:
        cls, config = self._class(route)
        # Given a dtype, transformers makes it the process's default for a while, which a cell that calls transformers
        # itself can make lasting. Widgets and the editor need only float32, so they cast afterwards instead.
        is_float32 = dtype == torch.float32
        try:
            with CONSTRUCTING, META:
                # The default kernels for mixtures of experts count tokens, which needs values.
                model = cls._from_config(
                    config, dtype=None if is_float32 else dtype, experts_implementation="batched_mm"
                )
            return to_meta(_as_float32(model) if is_float32 else model)
        except Exception as error:
            message = f"transformers cannot build {self.name} from its configuration ({gist(error)})"
            if self.request.options:
                raise refuse(message, "check the options' values against each other", "options") from error
            raise refuse(message, "check config.json, or upgrade transformers", "source") from error


def _as_float32(model: Any) -> Any:
    for module in model.modules():
        if hasattr(getattr(module, "config", None), "dtype"):
            module.config.dtype = torch.float32
    return replace_tensors(model, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

"""Checkpoints whose configuration has a `model_type`."""

from __future__ import annotations

import copy
import inspect
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...operator import Advice
from ...text import listing
from ...tracing.meta import META, replace_tensors, to_meta
from ..optional_imports import CONSTRUCTING, need
from ..request import FIELD_NAMES, Request, gist, refuse
from ..sources.locations import Source
from . import configs
from .backend import OTHER, TAPS, Absent, Architecture, Assembly, Library, misshapen, submodules
from .loaders import load_transformers

_TOWERS = {
    "vision": ("vision_model", "vision_tower", "vision_encoder", "visual"),
    "text": ("text_model", "language_model", "text_encoder"),
    "audio": ("audio_model", "audio_tower"),
}
"""What the towers of a model with several are called, most usual name first."""
_PARTS = {"vision": ("vision_", "visual"), "text": ("text_", "language_"), "audio": ("audio_",)}
"""How the names of the submodules that belong to each tower start."""
_INPUTS = {"vision": "pixel_values", "text": "input_ids", "audio": "input_features"}
_EMBEDDERS = {"vision": "get_image_features", "text": "get_text_features", "audio": "get_audio_features"}
_RECURRENT = re.compile("Mamba|Rwkv|Rglru|LSTM|DeltaNet")
_RECORDING = "_output_capturing_hooks_installed"
_RECORDERS = "transformers.utils.output_capturing"
_COMPONENTS = {"image": "vision", "video": "vision", "text": "text", "audio": "audio"}


@dataclass(frozen=True)
class Run:
    """Runs a transformers model. Exported source gets a copy, and pickles hold its name."""

    path: str
    """The submodule to call."""
    method: str
    """What to call in place of `forward`, such as `get_image_features`."""
    input: str
    """The keyword of the input, such as `input_ids`."""
    options: dict[str, bool]
    masked: bool
    scores_last_token: bool = False

    def __call__(self, model: Any, x: torch.Tensor, mask: torch.Tensor | None) -> dict[str, Any]:
        target = model.get_submodule(self.path) if self.path else model
        inputs = {self.input: x}
        if self.masked and mask is not None:
            inputs["attention_mask"] = mask
        if self.method:
            embeds = getattr(target, self.method)(**inputs, **self.options)
            if not isinstance(embeds, torch.Tensor):
                embeds = embeds.pooler_output
            return {"embeds": embeds} if isinstance(embeds, torch.Tensor) else {}

        result = target(**inputs, **self.options)
        if self.scores_last_token:
            hidden = result[0]
            rows = torch.arange(hidden.shape[0], device=hidden.device)
            last = hidden[:, -1] if mask is None else hidden[rows, mask.sum(1) - 1]
            return {"logits": model.score(last)}
        if not isinstance(result, Mapping):
            return {"features": result if isinstance(result, torch.Tensor) else result[0]}
        tensors = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
        return {FIELD_NAMES.get(name) or name: tensor for name, tensor in tensors.items()}


class Transformers(Library):
    """The routes are `base` (or its tower, or its encoder), `head`, and `embeds` for a tower's projection."""

    def __init__(self, source: Source, request: Request) -> None:
        self.source = source
        self.request = request
        self.name = source.name

    def prepare(self) -> None:
        need("transformers.utils.logging")

    def describe(self) -> Architecture:
        model = self.on_meta("base", torch.float32)
        assembly = self._assemble(model, "base")
        assert isinstance(assembly.run, Run)
        target = model.get_submodule(assembly.run.path)
        config = getattr(target, "config", model.config)
        intake = configs.input_axes(assembly.run.input, config)
        if self.request.component not in ("", _COMPONENTS[intake["kind"]]):
            message = f"{self.name} reads {intake['kind']} input, and has no {self.request.component} tower"
            raise refuse(message, "remove component=", "component")
        if intake["kind"] == "text":
            intake |= {"max_length": configs.max_length(target), "pad_id": configs.token_id(config, "pad")}
            intake["vocabulary"] = configs.vocabulary(config)
            intake["recurrent"] = any(_RECURRENT.search(type(module).__name__) for module in target.modules())
        head = ["head"] if configs.classes_of(model.config)[1] else []
        embeds = ["embeds"] if assembly.root and hasattr(model, _EMBEDDERS[self.request.component]) else []
        routes = {"features": ["base"], "pooled": ["base"], "logits": head or ["base"], "embeds": embeds or head}
        paths = submodules(model.get_submodule(assembly.root))
        routes |= {TAPS: ["base"], OTHER: ["base", *head]}
        return Architecture(modules=paths, routes=routes, has_decoder=_has_decoder(model), **intake)

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return self._assemble(self.on_meta(route, dtype), route)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        cls, config = self._class(route)
        tensors = self.source.tensors()
        try:
            with CONSTRUCTING:
                model, report = load_transformers(cls, config, tensors, dtype)
        except Exception as error:
            message = f"transformers cannot load the weights of {self.name} ({gist(error)})"
            raise refuse(message, "check that the configuration and the weights belong together", "source") from error
        self._check_depth(model, report["unexpected_keys"])
        absent = _absent(model, report["missing_keys"], report["mismatched_keys"])
        assembly = self._assemble(model, route)
        assembly.absent = absent
        return assembly

    def absent(self, route: str) -> Absent | None:
        if (header := self.source.header()) is None:
            return None
        model = self.on_meta(route, torch.float32)
        aliases: dict[int, set[str]] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            aliases.setdefault(id(tensor), set()).add(name)
        try:
            # transformers has no public dry run. If a release moves these, the build's check still stands.
            mapping = need("transformers.conversion_mapping").get_model_conversion_mapping(model)
            settings = need("transformers.modeling_utils").LoadStateDictConfig(
                device_map={"": "meta"}, dtype=torch.float32, weight_mapping=mapping
            )
            stored = {name: torch.empty(shape, device=META) for name, shape in header.items()}
            loader = need("transformers.core_model_loading").convert_and_load_state_dict_in_model
            older = {"tp_plan": None} if "tp_plan" in inspect.signature(loader).parameters else {}
            report = loader(model=model, state_dict=stored, load_config=settings, **older)[0]
            model._adjust_missing_and_unexpected_keys(report)
            missing = [name for names in aliases.values() if names <= set(report.missing_keys) for name in names]
            return {} if report.conversion_errors else _absent(model, missing, report.mismatched_keys)
        except Exception:
            return {}

    def _check_depth(self, model: Any, unexpected: Iterable[str]) -> None:
        """Other heads' tensors are rightly left over, but further layers of a stack mean a wrong configuration."""
        prefix = f"{model.base_model_prefix}."

        def pattern(name: str) -> str:
            return re.sub(r"\.\d+\.", ".N.", name.removeprefix(prefix))

        def layer(name: str) -> str:
            return re.sub(r"(\.\d+)\..*", r"\1", name.removeprefix(prefix))

        own = [name for name, _ in model.named_parameters()]
        patterns = set(map(pattern, own))
        layers = set(map(layer, own))
        if deeper := sorted(name for name in unexpected if pattern(name) in patterns and layer(name) not in layers):
            message = f"{self.name} has weights for layers that its configuration lacks: {listing(deeper, most=3)}"
            raise refuse(message, "use the configuration that they were saved with; layer= stops early", "source")

    def _class(self, route: str) -> tuple[Any, Any]:
        config = configs.read_config(self.source)
        base, head = configs.classes_of(config)
        if base is None:
            message = f"transformers has no model class for the configuration of {self.name}"
            raise refuse(message, 'name the class under "architectures" in config.json', "source")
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
            raise refuse(message, "check config.json, or upgrade transformers", "source") from error

    def _assemble(self, model: Any, route: str) -> Assembly:
        """Choose what to call, and drop the towers or the decoder that this leaves out."""
        component = self.request.component
        base = model.base_model if route == "head" else model
        root = path = _path_of(model, base)
        if tower := self._tower(base, required=route != "head"):
            root = f"{root}.{tower}".lstrip(".")
        if route == "head":
            path = ""
        elif tower:
            path = root if route == "base" else ""
            others = tuple(start for name, starts in _PARTS.items() if name != component for start in starts)
            _drop(model, [name for name, _ in model.named_children() if name.startswith(others)])
        elif _has_decoder(model):
            path = _path_of(model, model.get_encoder())
            _drop(model, [name for name, _ in model.named_children() if path and name == "decoder"])

        # With no padding id, a classifier that reads the last token refuses batches, or reads the padding.
        scores_last_token = route == "head" and _reads_last_token_without_padding_id(model)
        if scores_last_token:
            path = _path_of(model, base)

        target = model.get_submodule(path)
        trunk = model.get_submodule(root)
        method = _EMBEDDERS[component] if route == "embeds" else ""
        keywords = set(inspect.signature(getattr(target, method or "forward")).parameters)
        declared_input = _INPUTS[component] if tower else getattr(target, "main_input_name", model.main_input_name)
        input_name = self._input_name(declared_input, keywords)
        if "kwargs" in keywords:  # a head passes on the keywords that it does not name
            keywords |= set(inspect.signature(trunk.forward).parameters)

        options = {"use_cache": False}
        if not self.request.native_size:
            options["interpolate_pos_encoding"] = True
        run = Run(
            path=path,
            method=method,
            input=input_name,
            options={name: value for name, value in options.items() if name in keywords},
            masked=input_name == "input_ids" and "attention_mask" in keywords,
            scores_last_token=scores_last_token,
        )
        closing_id = configs.token_id(getattr(trunk, "config", model.config), "eos")
        return Assembly(model, run, root, reads_values=True, closing_id=closing_id)

    def _input_name(self, declared: object, keywords: set[str]) -> str:
        """The keyword that takes the input. Some models declare one that their `forward` does not have."""
        name = declared
        if not isinstance(name, str) or name not in keywords:
            name = next((known for known in configs.KINDS if known in keywords), name)
        if not isinstance(name, str) or name not in configs.KINDS:
            message = f"{self.name} takes {name} as its input, which is not text, an image or audio"
            raise refuse(message, "wrap it in a module that takes one tensor, and register a provider", "source")
        return name

    def _tower(self, base: nn.Module, required: bool) -> str:
        """The name of the submodule that `component=` picks, or nothing for a model without towers."""
        children = dict(base.named_children())
        component = self.request.component
        towers = {kind: name for kind, names in _TOWERS.items() for name in reversed(names) if name in children}
        if len(towers) < 2 or component in towers or not required:
            return towers.get(component, "")
        advice = [Advice(f'write component="{kind}"', arguments={"component": kind}) for kind in towers]
        choices = listing([f'component="{kind}"' for kind in towers], "or")
        lacking = f"no {component} tower" if component else f"{len(towers)} towers"
        raise refuse(f"{self.name} has {lacking}", f"choose one with {choices}", "component", *advice)


def without_recorders(model: nn.Module) -> nn.Module:
    """The model, or a view of it without the closures that transformers hooks in when a head asks for hidden states.

    They cannot be pickled, and transformers adds them again when it next needs them.
    """
    if not any(vars(module).get(_RECORDING) for module in model.modules()):
        return model
    views = {module: copy.copy(module) for module in model.modules()}
    for module, view in views.items():
        hooks = module._forward_hooks.items()
        view._forward_hooks = OrderedDict(item for item in hooks if item[1].__module__ != _RECORDERS)
        view._modules = {name: views.get(child) for name, child in module._modules.items()}  # type: ignore[arg-type]
        vars(view).pop(_RECORDING, None)
    return views[model]


def _reads_last_token_without_padding_id(model: Any) -> bool:
    if not type(model).__name__.endswith("SequenceClassification") or not hasattr(model, "score"):
        return False
    return configs.token_id(model.config.get_text_config(), "pad") is None


def _as_float32(model: Any) -> Any:
    for module in model.modules():
        if hasattr(getattr(module, "config", None), "dtype"):
            module.config.dtype = torch.float32
    return replace_tensors(model, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)


def _has_decoder(model: Any) -> bool:
    """DETR calls itself an encoder-decoder too, but its decoder needs no input, so it runs as a whole."""
    return "decoder_input_ids" in inspect.signature(model.forward).parameters


def _path_of(model: nn.Module, part: nn.Module) -> str:
    return next((path for path, module in model.named_modules() if module is part), "")


def _drop(model: nn.Module, names: Iterable[str]) -> None:
    for name in names:
        delattr(model, name)


def _absent(model: nn.Module, missing: Iterable[str], mismatched: Iterable[Any]) -> Absent:
    """Integer buffers hold positions and masks, which transformers computes."""
    learnt = {name for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    absent = {name: "" for name in sorted(missing) if name in learnt}
    return absent | {name: misshapen(stored, wanted) for name, stored, wanted in sorted(mismatched)}

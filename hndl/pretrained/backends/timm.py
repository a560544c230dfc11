"""Checkpoints whose configuration has an `architecture`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ...caching import cached_property
from ...isolation.modes import without_modes
from ...text import listing
from ...tracing.meta import CPU, META
from ...tracing.tensors import first_tensor, is_tensor
from ..optional_imports import CONSTRUCTING, need
from ..request import Refusal, gist, refuse
from ..state_dicts.finding import Found, as_it_stands, likeliest, misshapen
from ..state_dicts.reading import Contents
from .adapting import attach_own_adapter
from .backend import OTHER, TAPS, Absent, Architecture, Assembly, Published, submodules
from .loaders import cast, convert_timm, create_timm, needs_converting, timm_names, unfilled, unfuse_attention, unplaced
from .options import check_allowed, check_for_timm, timm_options

_ANY_SIZE = {"dynamic_img_size": True, "strict_img_size": False}
_DRAWS = (torch.Tensor.normal_, torch.Tensor.uniform_, nn.init.kaiming_uniform_, nn.init.normal_, nn.init.uniform_)


@dataclass(frozen=True)
class Run:
    """Runs a timm model. Exported source gets a copy, and pickles hold its name."""

    output: str

    def __call__(self, model: Any, x: torch.Tensor, mask: torch.Tensor | None, others: object = None) -> dict[str, Any]:
        if self.output == "logits":
            return {"logits": first_tensor(model(x))}
        features = model.forward_features(x)
        outputs: dict[str, Any] = {}
        if self.output != "pooled" and is_tensor(features):  # some have several branches
            outputs["features"] = features
        if self.output != "features":
            outputs["pooled"] = first_tensor(model.forward_head(features, pre_logits=True))
        if self.output == "all" and model.num_classes:
            outputs["logits"] = first_tensor(model.forward_head(features))
        return outputs


class _ParametersLeftEmpty(TorchFunctionMode):
    """Drawing values that a file is about to replace is most of a load. `settle` zeroes those that it lacks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and isinstance(target := args[0] if args else kwargs.get("tensor"), nn.Parameter):
            return target
        return func(*args, **kwargs)


class Timm(Published):
    """Each output has a route of its own, and the route `all` gives the three from one pass."""

    def prepare(self) -> None:
        need("timm")

    def describe(self) -> Architecture:
        if self.request.component not in ("", "vision"):
            raise refuse(f"{self.name} is an image model, with no other tower", "remove component=", "component")
        if self.request.options:
            check_allowed(self.request)
            check_for_timm(self.request.options, functools.partial(self._construct, META), self.name)
        model = self.skeleton("logits", torch.float32).model
        declared = self.source.config.get("pretrained_cfg", self.source.config).get("input_size")
        channels, *native = self._input_size(model)
        routes = {
            "features": ["features", "all"],
            "pooled": ["pooled", "all"],
            "logits": ["logits", "all"] if model.num_classes else [],
            TAPS: ["logits"],
            OTHER: [],
        }
        return Architecture(
            kind="image",
            axes=[self.request.in_channels or channels, "H", "W"],
            modules=submodules(model),
            routes=routes,
            native=native if declared else None,
            patch=_required_multiple(model),
            channels_last=getattr(model, "output_fmt", "") == "NHWC",
            own_channels=channels,
            attention_paths=_attention_paths(model),
        )

    def _input_size(self, model: Any) -> list[int]:
        """timm does not record a size that it was asked for."""
        channels, *native = model.pretrained_cfg["input_size"]
        asked = self.request.options.get("img_size") or native
        return [channels, *([asked] * 2 if isinstance(asked, int) else asked)]

    def option_values(self) -> dict[str, Any]:
        return timm_options(self._construct(META))

    def search(self, contents: Contents) -> Found:
        names = self._construct(META).state_dict().keys()
        whole = as_it_stands(contents)
        if whole and not self.request.key and any(name in names for name in whole.names):
            return whole
        return likeliest(contents, names, self.name, self.request.key)

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return self._finish(self._create(META), route, dtype, {}, on_meta=True)

    def _finish(self, model: nn.Module, route: str, dtype: torch.dtype, absent: Absent, *, on_meta: bool) -> Assembly:
        absent |= attach_own_adapter(model, self.source, on_meta=on_meta)
        unfuse_attention(model, self.mapped_paths(model))
        return Assembly(cast(model, dtype), Run(route), absent=absent)

    def mapped_paths(self, model: nn.Module) -> list[str]:
        """The submodules whose results are the attention maps that are asked for."""
        paths = _attention_paths(model)
        return [paths[index] for index in self.request.attention_maps if -len(paths) <= index < len(paths)]

    def absent(self, route: str) -> Absent | None:
        if (header := self.stored_shapes()) is None:
            return None
        header = timm_names(header)
        model = self._create(META)
        if needs_converting(model, header):  # only loading tells what a conversion supplies
            return {}
        return _absent(model, header)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        tensors = timm_names(self.stored_tensors())
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        with _ParametersLeftEmpty():
            model = self._create(CPU)
        with without_modes():
            is_older_layout = needs_converting(model, shapes)
        if is_older_layout:
            converted = None
            with contextlib.suppress(Exception):  # timm has no conversion for this layout
                converted, random = convert_timm(functools.partial(self._create, CPU), tensors)
            if converted is not None:
                return self._finish(converted, route, dtype, dict.fromkeys(random, ""), on_meta=False)

        with without_modes():
            absent = _absent(model, shapes)
            if not absent and (extra := unplaced(model, shapes)):
                message = f"{self.name} has tensors that its architecture has no place for: {listing(extra, most=4)}"
                raise refuse(message, "check that the configuration and the weights belong together", "source")
            model.load_state_dict({name: tensors[name] for name in tensors if name not in absent}, strict=False)
        return self._finish(model, route, dtype, absent, on_meta=False)

    def transform(self, size: Sequence[int] | None, *, grey: bool = False) -> Any:
        """What turns a PIL image into the input, as in the checkpoint's evaluation.

        With `grey`, each channel is normalized by the average of their means and deviations.
        """
        channels, *native = self._data_settings["input_size"]
        settings = self._data_settings | {"input_size": (channels, *(size or native))}
        if grey:
            settings |= {name: [statistics.fmean(settings[name])] * channels for name in ("mean", "std")}
        return need("timm.data").create_transform(**settings)

    @cached_property
    def _data_settings(self) -> dict[str, Any]:
        model = self._create(META)
        return need("timm.data").resolve_data_config({}, model=model) | {"input_size": self._input_size(model)}

    @property
    def keywords(self) -> dict[str, Any]:
        """What `timm.create_model` is given."""
        keywords: dict[str, Any] = {} if self.request.native_size else dict(self.any_size)
        if self.request.in_channels:
            keywords["in_chans"] = self.request.in_channels
        return keywords | self.request.options

    def _create(self, device: torch.device, **more: Any) -> Any:
        try:
            return self._construct(device, **self.keywords, **more)
        except Refusal as refusal:
            if not self.request.options or refusal.__cause__ is None:
                raise
            message = f"timm cannot build {self.name} with these options ({gist(refusal.__cause__)})"
            raise refuse(message, "give each a value that the architecture takes", "options") from refusal.__cause__

    @cached_property
    def any_size(self) -> dict[str, bool]:
        """The option, if its class has one, that lets the architecture take other sizes."""
        classes = type(self._construct(META)).__mro__
        takes = {name for cls in classes for name in inspect.signature(cls.__init__).parameters}  # type: ignore[misc]
        return next(({name: value} for name, value in _ANY_SIZE.items() if name in takes), {})

    def _construct(self, device: torch.device, **options: Any) -> Any:
        timm = need("timm")
        architecture = self.source.config["architecture"]
        if not isinstance(architecture, str) or not timm.is_model(architecture):
            message = f"timm {timm.__version__} does not know the architecture {architecture} of {self.name}"
            raise refuse(message, "upgrade timm", "source")
        try:
            with CONSTRUCTING, device:
                return create_timm(self.source.config, **options)
        except Exception as error:
            message = f"timm cannot build {self.name} from its configuration ({gist(error)})"
            raise refuse(message, "check config.json, or upgrade timm", "source") from error


def _required_multiple(model: nn.Module) -> list[int] | None:
    """The patch size of a transformer that takes images of any size, but does not pad them to whole patches."""
    embedding = getattr(model, "patch_embed", None)
    if not getattr(model, "dynamic_img_size", False) or getattr(embedding, "dynamic_img_pad", True):
        return None
    return list(getattr(embedding, "patch_size", ())) or None


def _attention_paths(model: nn.Module) -> list[str]:
    """In timm, a block's attention map passes through a dropout of this name. A pooling at the end is no block."""
    paths = [path for path, _ in model.named_modules() if path.endswith(".attn_drop")]
    return [path for path in paths if not path.startswith(("attn_pool.", "head."))]


def _absent(model: nn.Module, stored_shapes: Mapping[str, Sequence[int]]) -> Absent:
    """What a file does not supply under the model's own names."""
    state = model.state_dict()
    absent = dict.fromkeys(unfilled(model, stored_shapes), "")
    for name in absent.keys() & stored_shapes.keys():
        absent[name] = misshapen(stored_shapes[name], state[name].shape)
    return absent

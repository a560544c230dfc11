"""Checkpoints whose configuration has an `architecture`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ...text import listing
from ...tracing.meta import CPU, META
from ...tracing.tensors import first_tensor, is_tensor
from ..optional_imports import CONSTRUCTING, need
from ..request import Request, gist, refuse
from ..sources.locations import Source
from .backend import OTHER, TAPS, Absent, Architecture, Assembly, Library, misshapen, submodules
from .loaders import cast, convert_timm, create_timm, needs_converting, unfilled, unplaced

_ANY_SIZE = {"dynamic_img_size": True, "strict_img_size": False}


@dataclass(frozen=True)
class Run:
    """Runs a timm model. Exported source gets a copy, and pickles hold its name."""

    output: str

    def __call__(self, model: Any, x: torch.Tensor, mask: torch.Tensor | None) -> dict[str, Any]:
        if self.output == "logits":
            return {"logits": first_tensor(model(x))}
        features = model.forward_features(x)
        if self.output == "features":
            return {"features": features} if is_tensor(features) else {}  # some have several branches
        return {"pooled": first_tensor(model.forward_head(features, pre_logits=True))}


class Timm(Library):
    def __init__(self, source: Source, request: Request) -> None:
        self.source = source
        self.request = request
        self.name = source.name

    def prepare(self) -> None:
        need("timm")

    def describe(self) -> Architecture:
        if self.request.component not in ("", "vision"):
            raise refuse(f"{self.name} is an image model, with no other tower", "remove component=", "component")
        model = self._create(META)
        declared = self.source.config.get("pretrained_cfg", self.source.config).get("input_size")
        channels, *native = model.pretrained_cfg["input_size"]
        routes = {
            "features": ["features"],
            "pooled": ["pooled"],
            "logits": ["logits"] if model.num_classes else [],
            TAPS: ["logits"],
            OTHER: [],
        }
        return Architecture(
            kind="image",
            axes=[channels, "H", "W"],
            modules=submodules(model),
            routes=routes,
            native=native if declared else None,
            patch=_required_multiple(model),
            channels_last=getattr(model, "output_fmt", "") == "NHWC",
        )

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return Assembly(cast(self._create(META), dtype), Run(route))

    def absent(self, route: str) -> Absent | None:
        if (header := self.source.header()) is None:
            return None
        model = self._create(META)
        if needs_converting(model, header):  # only loading tells what a conversion supplies
            return {}
        return _absent(model, header)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        tensors = self.source.tensors()
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        model = self._create(CPU)
        if needs_converting(model, shapes):
            with contextlib.suppress(Exception):  # timm has no conversion for this layout
                converted, random = convert_timm(functools.partial(self._create, CPU), tensors)
                return Assembly(cast(converted, dtype), Run(route), absent=dict.fromkeys(random, ""))

        absent = _absent(model, shapes)
        if not absent and (extra := unplaced(model, shapes)):
            message = f"{self.name} has tensors that its architecture has no place for: {listing(extra, most=4)}"
            raise refuse(message, "check that the configuration and the weights belong together", "source")
        model.load_state_dict({name: tensor for name, tensor in tensors.items() if name not in absent}, strict=False)
        return Assembly(cast(model, dtype), Run(route), absent=absent)

    def transform(self, size: Sequence[int] | None) -> Any:
        """What turns a PIL image into the input, as in the checkpoint's evaluation."""
        channels, *native = self._data_settings["input_size"]
        settings = self._data_settings | {"input_size": (channels, *(size or native))}
        return need("timm.data").create_transform(**settings)

    @functools.cached_property
    def _data_settings(self) -> dict[str, Any]:
        return need("timm.data").resolve_data_config({}, model=self._create(META))

    def _create(self, device: torch.device, **options: Any) -> Any:
        if not self.request.native_size:
            options |= self.any_size
        return self._construct(device, **options)

    @functools.cached_property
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


def _absent(model: nn.Module, stored_shapes: Mapping[str, Sequence[int]]) -> Absent:
    """What a file does not supply under the model's own names."""
    state = model.state_dict()
    absent = dict.fromkeys(unfilled(model, stored_shapes), "")
    for name in absent.keys() & stored_shapes.keys():
        absent[name] = misshapen(stored_shapes[name], state[name].shape)
    return absent

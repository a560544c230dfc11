"""Checkpoints whose configuration has an `architecture`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...text import listing
from ...tracing.tensors import first_tensor, is_tensor
from ..optional_imports import CONSTRUCTING, need
from ..request import Request, gist, refuse
from ..sources.locations import Source
from .backend import (
    CPU,
    META,
    OTHER,
    TAPS,
    Absent,
    Assembly,
    Description,
    Library,
    cast,
    misshapen,
    submodules,
)

_ANY_SIZE = {"dynamic_img_size": True, "strict_img_size": False}


@dataclass(frozen=True)
class Run:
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
        self.source, self.request, self.name = source, request, source.name

    def prepare(self) -> None:
        need("timm")

    def describe(self) -> Description:
        if self.request.component not in ("", "vision"):
            raise refuse(f"{self.name} is an image model, with no other tower", "remove component=", "component")
        model = self._create(META)
        declared = self.source.config.get("pretrained_cfg", self.source.config).get("input_size")
        channels, *native = model.pretrained_cfg["input_size"]
        routes = {"features": ["features"], "pooled": ["pooled"], "logits": ["logits"] * bool(model.num_classes)}
        embed = getattr(model, "patch_embed", None)
        strict = getattr(model, "dynamic_img_size", False) and not getattr(embed, "dynamic_img_pad", True)
        return Description(
            "image",
            [channels, "H", "W"],
            submodules(model),
            {**routes, TAPS: ["logits"], OTHER: []},
            native=native if declared else None,
            patch=list(getattr(embed, "patch_size", ())) or None if strict else None,
            channels_last=getattr(model, "output_fmt", "") == "NHWC",
        )

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return Assembly(cast(self._create(META), dtype), Run(route))

    def absent(self, route: str) -> Absent | None:
        if (header := self.source.header()) is None:
            return None
        absent, converts = _compare(self._create(META), header)
        return {} if converts else absent

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        tensors, model = self.source.tensors(), self._create(CPU)
        absent, converts = _compare(model, {name: tensor.shape for name, tensor in tensors.items()})
        if converts and (converted := self._converted(tensors)):
            model, absent = converted
        elif not absent and (extra := [name for name in tensors if name not in _known(model)]):
            message = f"{self.name} has tensors that its architecture has no place for: {listing(extra, most=4)}"
            raise refuse(message, "check that the configuration and the weights belong together", "source")
        else:
            model.load_state_dict({name: t for name, t in tensors.items() if name not in absent}, strict=False)
        return Assembly(cast(model, dtype), Run(route), absent=absent)

    def transform(self, size: Sequence[int] | None) -> Any:
        """What turns a PIL image into the input, as in the checkpoint's evaluation."""
        channels, *native = self._data_settings["input_size"]
        return need("timm.data").create_transform(**self._data_settings | {"input_size": (channels, *(size or native))})

    @functools.cached_property
    def _data_settings(self) -> dict[str, Any]:
        return need("timm.data").resolve_data_config({}, model=self._create(META))

    def _converted(self, tensors: dict[str, torch.Tensor]) -> tuple[Any, Absent] | None:
        """Let timm rename an older layout. It does not say what it left random, but that differs between two tries."""
        with contextlib.suppress(Exception):
            overlay = {"source": "", "file": None, "custom_load": False}
            first, second = (
                self._create(CPU, pretrained=True, pretrained_cfg_overlay={**overlay, "state_dict": dict(tensors)})
                for _ in range(2)
            )
            first.pretrained_cfg.pop("state_dict", None)
            other = second.state_dict()
            return first, {name: "" for name, value in first.state_dict().items() if not value.equal(other[name])}
        return None

    def _create(self, device: torch.device, **options: Any) -> Any:
        return self._construct(device, **options, **({} if self.request.native_size else self.any_size))

    @functools.cached_property
    def any_size(self) -> dict[str, bool]:
        """The option, if its class has one, that lets the architecture take other sizes."""
        classes = type(self._construct(META)).__mro__
        takes = {name for cls in classes for name in inspect.signature(cls.__init__).parameters}  # type: ignore[misc]
        return next(({name: value} for name, value in _ANY_SIZE.items() if name in takes), {})

    def _construct(self, device: torch.device, **options: Any) -> Any:
        timm, architecture = need("timm"), self.source.config["architecture"]
        if not isinstance(architecture, str) or not timm.is_model(architecture):
            message = f"timm {timm.__version__} does not know the architecture {architecture} of {self.name}"
            raise refuse(message, "upgrade timm", "source")
        # Only a folder makes timm honour all of a configuration, and only this one is sure to hold nothing else.
        with tempfile.TemporaryDirectory() as folder, CONSTRUCTING, device:
            Path(folder, "config.json").write_text(json.dumps(self.source.config), encoding="utf-8")
            try:
                model = timm.create_model(f"local-dir:{folder}", **options)
            except Exception as error:
                message = f"timm cannot build {self.name} from its configuration ({gist(error)})"
                raise refuse(message, "check config.json, or upgrade timm", "source") from error
        model.pretrained_cfg.pop("file", None)
        return model


def _known(model: Any) -> set[str]:
    """Older releases stored some buffers that are now computed."""
    return {*model.state_dict(), *(name for name, _ in model.named_buffers(remove_duplicate=False))}


def _compare(model: Any, stored: Mapping[str, Sequence[int]]) -> tuple[Absent, bool]:
    """What is absent under the model's own names, and whether timm's conversions may yet supply it."""
    absent = {
        name: misshapen(stored[name], tensor.shape) if name in stored else ""
        for name, tensor in model.state_dict().items()
        if tensor.is_floating_point() and tuple(stored.get(name, (-1,))) != tuple(tensor.shape)
    }
    return absent, any(absent.values()) or bool(stored.keys() - _known(model))

"""The answers that the `pretrained` operator gives to the editor, `save`, `preprocess` and `to_python_source`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..deferral import Deferred
from ..errors import HNDLError
from ..operator.checkpoints import Arguments, CheckpointSupport, Prepared
from ..operator.construction import Construction
from ..registry import Registry
from . import completion
from .backends.adapting import adapter_in_words
from .checkpoint import recorded
from .embedded import embedding, record_of
from .exporting import construction_of
from .module import Wrapper
from .preprocessing.batches import prepare
from .request import Request
from .sources.source_names import hub_address


class PretrainedSupport(CheckpointSupport):
    # A branch or a file can change, so the revision must not be looked up again.
    pinned_args = ("revision", "subfolder", "key")
    libraries = ("transformers", "timm")

    def label(self, args: Arguments) -> str:
        return Request.of(args).place

    def remarks(self, args: Arguments, registry: Registry) -> Mapping[str, str]:
        remarks = {}
        with contextlib.suppress(HNDLError):  # the source may be gone, and the table is still worth showing
            checkpoint = recorded(Request.of(args), registry, args["revision"])
            if checkpoint.source and (adapter := checkpoint.source.extras.adapter):
                remarks["adapter"] = adapter_in_words(adapter)
            if words := checkpoint.reading.words:
                remarks["weights"] = words
        return remarks

    def completions(
        self, argument: str, given: Mapping[str, object], registry: Registry
    ) -> Sequence[tuple[object, str]] | None:
        if argument == "source":
            return [(source, "in the local cache") for source in completion.known_sources()]
        if argument == "provider":
            return [(provider, "") for provider in registry.providers]
        if argument not in completion.ARGUMENTS:
            return None
        source = given.get("source")
        if not isinstance(source, str):
            return []
        try:
            return completion.choices(source, argument, given, registry)
        except Deferred:
            raise
        except HNDLError:
            # The line already has a diagnostic that says why.
            return []

    def record(self, module: nn.Module) -> dict[str, Any] | None:
        if not isinstance(module, Wrapper):  # the user has replaced it
            return None
        return record_of(module)

    def with_records(
        self, registry: Registry, records: Sequence[Mapping[str, Any]], state: Mapping[str, torch.Tensor] | None
    ) -> Registry:
        configs = {(record["source"], record["revision"]): record["config"] for record in records}
        return embedding(registry, configs, state)

    def can_construct(self, args: Arguments, registry: Registry) -> bool:
        return not args["provider"] or args["provider"] in registry.providers

    def can_download(self, args: Arguments) -> bool:
        return hub_address(args["source"]) is not None

    def user_code(self, args: Arguments, registry: Registry) -> Mapping[str, object]:
        # A provider's module is not compared: it is usually a library's, and its tensors must fit the file's anyway.
        provider = registry.providers.get(args["provider"])
        name = args["readout"]
        if provider is None or name not in provider.readouts:
            return {}
        return {f"the readout {name}": provider.readouts[name]}

    def can_preprocess(self, args: Arguments) -> bool:
        return not args["provider"]

    def preprocess(
        self, module: Any, data: object, name: str, shape: Sequence[int | str], registry: Registry
    ) -> Prepared:
        """`module` is a `Wrapper`, or PyTorch's wrapper around one, which passes its attributes on."""
        return prepare(recorded(module.request, registry, module.revision), data, name, shape)

    def construction(
        self, module: nn.Module, input_shapes: Mapping[str, Any], dtype: torch.dtype, registry: Registry
    ) -> Construction:
        assert isinstance(module, Wrapper)
        return construction_of(module, input_shapes, dtype, registry)

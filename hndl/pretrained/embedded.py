"""Checkpoints inside a saved model, which do not depend on what their sources name today."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from ..registry import Registry, copy_of
from .backends.backend import Assembly
from .backends.providers import provider_of
from .checkpoint import EMBEDDED, Checkpoint, open_provided, open_published
from .request import Request
from .sources import locations
from .sources.locations import Source
from .sources.source_names import hub_address
from .sources.weights import Header

Key = tuple[str, str]
"""A call's `source` and `revision`."""


@dataclass(frozen=True)
class EmbeddedSource(Source):
    """Has the configuration. For anything else it goes to the source, at the recorded revision."""

    text: str
    request: Request
    state: Mapping[str, torch.Tensor] | None = field(default=None, compare=False, repr=False)

    def _original(self) -> Source:
        source = locations.locate(self.request, self.revision)
        if source.revision != self.revision:
            raise locations.changed(self.request, self.revision, source.revision)
        return source

    def header(self) -> Header | None:
        return None

    def tensors(self) -> dict[str, torch.Tensor]:
        return self._original().tensors() if self.state is None else dict(self.state)

    def download_bytes(self) -> int | None:
        return None

    def processor_folder(self) -> Path:
        return self._original().processor_folder()


def embedding(
    registry: Registry, configs: Mapping[Key, dict[str, Any] | None], state: Mapping[str, torch.Tensor] | None = None
) -> Registry:
    """A copy of `registry` that knows these checkpoints. A provider has no configuration.

    With `state`, which has a node's keys, a checkpoint is constructed from that instead of from its own weights.
    """
    copied = copy_of(registry)
    if state is not None:  # the library's own keys
        state = {key.removeprefix("model."): tensor for key, tensor in state.items() if key.startswith("model.")}
    EMBEDDED[copied] = {
        (source, revision): _opener(revision, config, state) for (source, revision), config in configs.items()
    }
    return copied


def _opener(
    revision: str, config: dict[str, Any] | None, state: Mapping[str, torch.Tensor] | None
) -> Callable[[Request, Registry], Checkpoint]:
    text = json.dumps(config, sort_keys=True)

    def open_(request: Request, registry: Registry) -> Checkpoint:
        if request.provider:
            checkpoint = open_provided(request, provider_of(request, registry), revision)
        else:
            name = (hub_address(request.source) or [request.source])[0]
            checkpoint = open_published(request, EmbeddedSource(name, revision, config or {}, text, request))
        return checkpoint if state is None else _with_state(checkpoint, state)

    return open_


def _with_state(checkpoint: Checkpoint, state: Mapping[str, torch.Tensor]) -> Checkpoint:
    """The library still constructs the module in its usual way, since only that computes what is not stored."""
    library: Any = copy.copy(checkpoint.library)
    if isinstance(checkpoint.source, EmbeddedSource):
        library.source = replace(checkpoint.source, state=state)
    else:
        library.state = state

    def load(route: str, dtype: torch.dtype) -> Assembly:
        # Nothing counts as absent: the caller sets every tensor by its name, whatever the library has renamed.
        return replace(library.load(route, dtype), absent={})

    checkpoint = copy.copy(checkpoint)
    checkpoint.library = copy.copy(library)
    vars(checkpoint.library)["load"] = load
    return checkpoint

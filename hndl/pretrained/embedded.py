"""Checkpoints inside a saved model, which do not depend on what their sources name today."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..errors import HNDLError
from ..registry import Registry, copy_of
from .backends.adapters import is_adapter, without_adapter
from .backends.backend import Assembly
from .backends.providers import provider_of
from .checkpoint import EMBEDDED, Checkpoint, open_provided, open_published
from .module import Wrapper
from .request import Request
from .sources import locations
from .sources.folders import Folder
from .sources.source import Extras, Source
from .sources.source_names import hub_address
from .state_dicts.reading import Contents

Key = tuple[str, str]
"""A call's `source` with its subfolder, and its `revision`."""
_OURS = "hndl"
"""The key, in a saved configuration, of what came from the checkpoint's other files."""


def record_of(module: Wrapper) -> dict[str, Any]:
    """What a saved model holds of a node's checkpoint."""
    config = module.configuration
    extras = dict(module.extras)
    if module.separator_id is not None:
        extras["separator_id"] = module.separator_id
    if config is not None and extras:
        config = {**config, _OURS: extras}
    return {"source": module.request.place, "revision": module.revision, "config": config}


@dataclass(frozen=True)
class EmbeddedSource(Source):
    """Has the configuration. For anything else it goes to the source, at the recorded revision."""

    request: Request
    separator: int | None
    state: Mapping[str, torch.Tensor] | None = field(default=None, compare=False, repr=False)

    def _original(self) -> Source:
        return locations.recorded(self.request, self.revision)

    def outline(self) -> None:
        return None

    def contents(self) -> Contents:
        if self.state is None:
            return self._original().contents()
        return {name: tensor.clone() for name, tensor in self.state.items()}  # they are mapped from the saved file

    @property
    def may_be_nested(self) -> bool:
        return self.state is None

    def part(self, name: str) -> Contents | None:
        return self._original().part(name) if self.state is None else None

    def processor_folders(self) -> Sequence[Folder]:
        return self._original().processor_folders()

    def separator_id(self) -> int | None:
        return self.separator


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
    own_config = dict(config or {})
    try:
        data = dict(own_config.pop(_OURS, {}))
        extras = Extras.of(data)
    except (TypeError, ValueError):
        remedy = "restore the file from a copy, or save the model again"
        raise HNDLError("E_SCHEMA", "the saved model's record of a checkpoint is malformed", help=remedy) from None

    def open_(request: Request, registry: Registry) -> Checkpoint:
        if request.provider:
            checkpoint = open_provided(request, provider_of(request, registry), revision)
        else:
            name = (hub_address(request.source) or [request.source])[0]
            source = EmbeddedSource(name, revision, text, own_config, extras, request, data.get("separator_id"))
            checkpoint = open_published(request, source)
        return checkpoint if state is None else _with_state(checkpoint, state)

    return open_


def _with_state(checkpoint: Checkpoint, state: Mapping[str, torch.Tensor]) -> Checkpoint:
    """The library still constructs the module in its usual way, since only that computes what is not stored."""
    library: Any = copy.copy(checkpoint.library)
    if checkpoint.request.lora or (checkpoint.source and checkpoint.source.extras.adapter):
        state = {without_adapter(name): tensor for name, tensor in state.items() if not is_adapter(name)}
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

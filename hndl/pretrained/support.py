"""The answers that the `pretrained` operator gives to the editor, `save`, `preprocess` and `to_python_source`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..deferral import Deferred
from ..errors import HNDLError
from ..operator.checkpoints import CheckpointSupport
from ..registry import Registry
from . import completion


class PretrainedSupport(CheckpointSupport):
    # A branch or a file can change, so the revision must not be looked up again.
    pinned_args = ("revision",)

    def completions(
        self, argument: str, given: Mapping[str, object], registry: Registry
    ) -> Sequence[tuple[str, str]] | None:
        if argument == "source":
            return [(source, "in the local cache") for source in completion.known_sources()]
        if argument == "provider":
            return [(provider, "") for provider in registry.providers]
        if argument not in ("layer", "layers", "output", "component", "readout"):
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

"""Find the HNDL model inside the wrappers that PyTorch puts around it."""

from __future__ import annotations

from ..errors import HNDLError
from ..tracing.wrappers import inside_wrappers
from .model import Model

__all__ = ["MERGE_ADAPTERS", "inside_wrappers", "unwrapped"]

MERGE_ADAPTERS = "merge the adapters first with merge_and_unload(), or keep them apart with peft's save_pretrained"


def unwrapped(model: object, function: str) -> Model:
    """The HNDL model that was passed to the public function called `function`. Anything else is an error."""
    inner = inside_wrappers(model)
    if isinstance(inner, Model):
        return inner
    remedy = "pass what network, build or load returns"
    if hasattr(inner, "peft_config"):
        remedy = MERGE_ADAPTERS
    raise HNDLError("E_ARGUMENT", f"{function} takes an HNDL model, not a {type(inner).__name__}", help=remedy)

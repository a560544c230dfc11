"""Find the HNDL model inside the wrappers that PyTorch puts around it."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

from ..errors import HNDLError
from .model import Model

MERGE_ADAPTERS = "merge the adapters first with merge_and_unload(), or keep them apart with peft's save_pretrained"

_Value = TypeVar("_Value")


def inside_wrappers(model: _Value) -> _Value | nn.Module:
    """Remove `torch.compile` and data-parallel wrappers, which do not change what a module computes.

    Any other value is returned as it is.
    """
    if isinstance(model, Model) or not isinstance(model, nn.Module):
        return model
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return inside_wrappers(model.module)
    compiled = model._modules.get("_orig_mod")
    if compiled is not None:
        return inside_wrappers(compiled)
    return model


def unwrapped(model: object, function: str) -> Model:
    """The HNDL model that was passed to the public function called `function`. Anything else is an error."""
    inner = inside_wrappers(model)
    if isinstance(inner, Model):
        return inner
    remedy = "pass what network, build or load returns"
    if hasattr(inner, "peft_config"):
        remedy = MERGE_ADAPTERS
    raise HNDLError("E_ARGUMENT", f"{function} takes an HNDL model, not a {type(inner).__name__}", help=remedy)

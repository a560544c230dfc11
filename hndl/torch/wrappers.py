"""See through what PyTorch and peft wrap around a model."""

from __future__ import annotations

from typing import Any

from torch import nn

from ..errors import HNDLError
from .model import Model

MERGE_ADAPTERS = "merge the adapters first with merge_and_unload(), or keep them apart with peft's save_pretrained"


def inside_wrappers(model: Any) -> Any:
    """What is inside `torch.compile` and data-parallel wrappers, which do not change what it computes."""
    while isinstance(model, nn.Module) and not isinstance(model, Model):
        if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._modules["_orig_mod"]
        else:
            break
    return model


def unwrapped(model: Any, function: str) -> Model:
    """The model that `function` was given. Anything else is refused."""
    if not isinstance(model := inside_wrappers(model), Model):
        remedy = MERGE_ADAPTERS if hasattr(model, "peft_config") else "pass what network, build or load returns"
        raise HNDLError("E_ARGUMENT", f"{function} takes an HNDL model, not a {type(model).__name__}", help=remedy)
    return model

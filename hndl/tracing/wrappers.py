"""Find the module inside the wrappers that PyTorch puts around it."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

_Value = TypeVar("_Value")


def inside_wrappers(model: _Value) -> _Value | nn.Module:
    """Remove `torch.compile` and data-parallel wrappers, which do not change what a module computes.

    Any other value is returned as it is.
    """
    if not isinstance(model, nn.Module):
        return model
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return inside_wrappers(model.module)
    if "_orig_mod" in model._modules:  # TorchScript's table of children has no `get`
        return inside_wrappers(model.get_submodule("_orig_mod"))
    return model

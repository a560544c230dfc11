"""PyTorch's spectral normalisation, on a module that can still be pickled."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def apply_spectral_norm(module: nn.Module) -> None:
    nn.utils.parametrizations.spectral_norm(module)
    _allow_pickling(module)


def _allow_pickling(module: nn.Module) -> None:
    """Parametrizing gives a module a class of its own, which pickle cannot find, so say how to make it again."""

    def reduce(self: nn.Module, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self).__base__,), vars(self)

    type(module).__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]


def _blank(cls: type[nn.Module]) -> nn.Module:
    module = cls.__new__(cls)
    nn.Module.__init__(module)
    module.weight = nn.Parameter(torch.empty(0))
    nn.utils.parametrize.register_parametrization(module, "weight", nn.Identity())
    _allow_pickling(module)
    return module

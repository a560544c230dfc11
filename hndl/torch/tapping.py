"""`tap`: a module that returns what some submodules of another give."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import nn

from ..errors import HNDLError
from ..text import did_you_mean
from ..tracing.meta import shallow_copy
from ..tracing.taps import Taps
from ..tracing.wrappers import inside_wrappers
from ..values import brief
from .example_inputs import check_module


def tap(module: nn.Module, *paths: str) -> nn.Module:
    """A module that runs this one as far as some of its submodules, and returns what those give.

    >>> net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> tap(net, "1")(torch.ones(3, 4)).shape
    torch.Size([3, 8])

    Args:
        module: It is left as it is, and shares its weights with the result.
        paths: Names from `named_modules()`. With several, the result is a tuple.
    """
    module = inside_wrappers(check_module(module, "tap"))
    known = [path for path, _ in module.named_modules(remove_duplicate=False) if path]
    if not paths:
        raise HNDLError("E_ARGUMENT", "tap needs a submodule's path", help='pass one, as in tap(net, "layer1")')
    for path in paths:
        if path not in known:
            message = f"{type(module).__name__} has no submodule {brief(path)}"
            raise HNDLError("E_NAME", message, help=did_you_mean(str(path), known, "its submodules"))
    return Tapped(module, paths)


class Tapped(nn.Module):
    """The hooks are on `module`, a copy that has the same parameters and buffers."""

    def __init__(self, module: nn.Module, paths: tuple[str, ...]) -> None:
        super().__init__()
        self.training = module.training
        self.module = shallow_copy(module)
        for part in self.module.modules():
            vars(part).pop("_compiled_call_impl", None)  # left by `module.compile()`, and bound to the original
        self._taps = Taps(self.module, paths)

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        results = self._taps.collect(functools.partial(self.module, **kwargs), *args)
        return results[0] if len(results) == 1 else tuple(results)

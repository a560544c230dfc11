"""A module that the user holds, opened as a provider's checkpoint is. Only copies of it are run."""

from __future__ import annotations

import functools
from dataclasses import replace

import torch
from torch import nn

from ....pretrained.backends.backend import Assembly
from ....pretrained.backends.loaders import cast
from ....pretrained.backends.providers import Provided
from ....pretrained.checkpoint import EMBEDDED, Checkpoint
from ....pretrained.request import Request, refuse
from ....registry import Provider, Registry, copy_of
from ....torch.traces.copies import WorkingCopy
from ....tracing.meta import CPU
from ....tracing.wrappers import inside_wrappers
from ....values import literal
from ..common.variables import variable_holding

_PROVIDER = "module"
_REVISION = "in memory"


class Held(Provided):
    def __init__(self, module: nn.Module, provider: Provider, request: Request) -> None:
        super().__init__(provider, request)
        self.name = type(inside_wrappers(module)).__name__
        self.run = replace(self.run, name=self.name)
        self._module = module

    def _build(self, device: torch.device) -> nn.Module:
        return WorkingCopy(self._module, has_values=device == CPU).module

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        if any(parameter.is_meta for parameter in self._module.parameters()):
            raise refuse(f"{self.name} is on the meta device, so it has no weights to run", "make it on the CPU")
        return Assembly(cast(self._build(CPU), dtype), self.run)

    def found(self) -> None:
        """It has no file."""


def holding(module: nn.Module, registry: Registry) -> tuple[Request, Registry]:
    """A request for the module, and a copy of the registry in which that finds it."""
    own = copy_of(registry)
    own.pretrained_provider(_PROVIDER, lambda: module)
    provider = own.providers[_PROVIDER]
    name = variable_holding(module) or "net"

    @functools.cache
    def checkpoint(request: Request) -> Checkpoint:
        return Checkpoint(request, _REVISION, Held(module, provider, request), None)

    EMBEDDED[own] = {(name, revision): lambda request, _: checkpoint(request) for revision in (None, _REVISION)}
    return Request(name, provider=_PROVIDER), own


def held_cell(variable: str, layers: tuple[str, ...], flags: str) -> str:
    """A config can only call the module whole, so its layers are read in Python."""
    if not layers:
        return f"%%hndl backbone {flags} --use {variable}\n{variable}()"
    return f"from hndl.torch import tap\n\nbackbone = tap({', '.join([variable, *map(literal, layers)])})"

"""State dicts that are loaded into an architecture which the host registered."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ...operator import Advice
from ...registry import Provider, Registry
from ...spelling import closest
from ...text import did_you_mean, listing
from ...tracing.meta import CPU, META, to_meta
from ...tracing.tensors import first_tensor, is_tensor
from ...values import brief, literal
from ..request import Refusal, Request, gist, refuse
from ..sources.digests import file_digest, stamp_of
from ..sources.source_names import SCHEME, local_path
from ..state_dicts.finding import Found, differences, fitting
from ..state_dicts.reading import Contents, is_saved_model, read_contents, read_outline
from ..state_dicts.unpickling import Skipped, fill
from .backend import OTHER, TAPS, Architecture, Assembly, Library, submodules
from .id_inputs import embedding_rows, reads_ids
from .loaders import cast

_ROUTE = "forward"
_GUESSED_LENGTH = 8


@dataclass(frozen=True)
class Run:
    """Runs a provider's module. Exported source gets a copy, and pickles hold its name."""

    name: str
    readout: Callable[[Any, Any], Any] | None
    tapped: bool

    def __call__(self, model: Any, x: torch.Tensor, mask: torch.Tensor | None, others: object = None) -> dict[str, Any]:
        x = x.clone()  # the module may work in place, and other nodes may read this tensor too
        result = self.readout(model, x) if self.readout else model(x)
        if is_tensor(result):
            return {"features": result}
        if self.readout:
            message = f"the readout {self.name} returns a {type(result).__name__}, not one tensor"
            raise refuse(message, "join several with torch.cat, or register a readout for each", "readout")
        if self.tapped or model.training:  # some classifiers add auxiliary outputs while they train
            return {"features": first_tensor(result)}
        message = f"the module of the provider {self.name} returns a {type(result).__name__}, not one tensor"
        raise refuse(message, "choose a tensor with layer=, layers= or readout=", "provider")


def provider_of(request: Request, registry: Registry) -> Provider:
    """The registered provider, which has the readout that is asked for."""
    if (provider := registry.providers.get(request.provider)) is None:
        remedy = "add it with registry.pretrained_provider(name, build), and pass that registry"
        if registry.providers:
            remedy += f"; {did_you_mean(request.provider, registry.providers, 'providers')}"
        message = f"the registry has no provider {brief(request.provider)}"
        raise refuse(message, remedy, "provider", *_respelling("provider", request.provider, registry.providers))
    if request.readout and request.readout not in provider.readouts:
        names = sorted(provider.readouts)
        remedy = f"its readouts: {listing(names, most=24)}" if names else "add one with registry.pretrained_readout"
        message = f"the provider {request.provider} has no readout {brief(request.readout)}"
        raise refuse(message, remedy, "readout", *_respelling("readout", request.readout, names))
    return provider


def _respelling(argument: str, word: str, choices: Iterable[str]) -> list[Advice]:
    match = closest(word, choices)
    return [Advice(f"write {argument}={literal(match)}", arguments={argument: match})] if match else []


def verify(request: Request) -> str:
    """The digest of the provider's file, which is the one that the call states."""
    digest = file_digest(_file(request))
    if not request.sha256:
        advice = Advice("add that digest", arguments={"sha256": digest})
        message = f"{request.source} needs sha256=, so that no other file can be loaded in its place"
        raise refuse(message, f"the file as it is now has sha256={literal(digest)}", "source", advice)
    _check_digest(request, digest)
    return digest


def _file(request: Request) -> Path:
    if request.source.startswith(SCHEME):
        raise refuse("provider= loads a local file, not a Hub repository", "remove it, or give a path", "provider")
    if not (path := local_path(request.source)).is_file():
        raise refuse(f"{request.source} is not a file", "with provider=, name the state dict's file", "source")
    return path


def _check_digest(request: Request, digest: str) -> None:
    if digest != request.sha256.lower():
        message = f"{request.source} is not the file that sha256= describes: its digest is {digest}"
        raise refuse(message, "put the right file back, or, if you meant to change it, update sha256=", "sha256")


def _guess_sizes(model: nn.Module) -> list[int] | None:
    for module in model.modules():
        if isinstance(module, nn.Linear):
            return [module.in_features]
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            return [module.in_channels, *[224] * len(module.kernel_size)]
    return None


class Provided(Library):
    state: Mapping[str, Any] | None = None
    """A saved model's tensors, which stand in for the file."""

    def __init__(self, provider: Provider, request: Request) -> None:
        self.provider = provider
        self.request = request
        self.name = f"the provider {request.provider}"
        readout = provider.readouts.get(request.readout)
        self.run = Run(request.readout or request.provider, readout, bool(request.taps))

    def describe(self) -> Architecture:
        model = self._on_meta()
        routes = {"features": [_ROUTE], TAPS: [_ROUTE], OTHER: []}
        modules = submodules(model)
        takes_ids = reads_ids(model, self.run)
        return Architecture(
            kind="tensor",
            axes=None,
            modules=modules,
            routes=routes,
            guessed_sizes=[_GUESSED_LENGTH] if takes_ids else _guess_sizes(model),
            takes_ids=takes_ids,
            vocabulary=embedding_rows(model),
        )

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return Assembly(cast(self._on_meta(), dtype), self.run)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        contents = self._read() if self.state is None else None
        model = cast(self._build(CPU), torch.float32)
        if any(tensor.is_meta for tensor in itertools.chain(model.parameters(), model.buffers())):
            raise self._reused()
        self._fill(model, self._find(contents, model).taken_from(contents) if self.state is None else self.state)
        return Assembly(cast(model, dtype), self.run)

    def found(self) -> Found | None:
        return self._find(read_outline(_file(self.request)), self._on_meta())

    def _find(self, contents: Contents, model: nn.Module) -> Found:
        return fitting(contents, model, self.request.source, self.request.key)

    def check_file(self) -> None:
        """Raise what `load` would say of a file that does not fit, without allocating a module."""
        contents = read_outline(_file(self.request))
        model = self._on_meta()
        self._fill(model, self._find(contents, model).taken_from(contents))

    def _fill(self, model: nn.Module, state: Mapping[str, Any]) -> None:
        if skipped := [
            name for name, value in state.items() if any(isinstance(leaf, Skipped) for leaf in tree_leaves(value))
        ]:
            message = (
                f"{skipped[0]} in {self.request.source} is not made of tensors and plain values, so it is not read"
            )
            raise refuse(message, "convert it to those, with torch.as_tensor for an array, and save it again", "source")
        try:
            fill(model, state)
        except Exception as error:
            raise self._misfit(model, state, error) from error

    def _build(self, device: torch.device) -> nn.Module:
        try:
            with device:
                model = self.provider.build()
        except Exception as error:
            remedy = "it must take no arguments and return a new nn.Module"
            raise refuse(f"{self.name} failed to build its module ({gist(error)})", remedy, "provider") from error
        if not isinstance(model, nn.Module):
            message = f"{self.name} returns a {type(model).__name__}, not an nn.Module"
            raise refuse(message, "register a function that returns the module", "provider")
        return model

    def _on_meta(self) -> nn.Module:
        device = META
        try:
            model = self._build(device)
        except Refusal:  # a constructor may read values, as in torch.linspace(...).tolist()
            device = CPU
            model = self._build(device)
        real = {id(tensor) for tensor in model.parameters() if not tensor.is_meta}
        if real and any(id(tensor) in real for tensor in self._build(device).parameters()):
            raise self._reused()
        return to_meta(model)

    def _reused(self) -> Refusal:
        message = (
            f"{self.name} returns the same module, or the same part of one, each time, which loading would overwrite"
        )
        return refuse(message, "register its class, or a function that builds a new one", "provider")

    def _read(self) -> Contents:
        path = _file(self.request)
        before = stamp_of(path)
        _check_digest(self.request, file_digest(path))
        contents = read_contents(path)
        if stamp_of(path) != before:
            raise refuse(f"{self.request.source} changed while it was read", "wait until it is written", "source")
        return contents

    def _misfit(self, model: nn.Module, state: Mapping[str, Any], error: Exception) -> Refusal:
        source = self.request.source
        if self.state is None and is_saved_model(_file(self.request)):
            message = f"{source} is a whole model that hndl.torch.save wrote, not a state dict of {self.name}"
            return refuse(message, f"open it with hndl.torch.load({literal(source)})", "source")
        message = f"{source} does not fit {self.name} ({differences(state, model) or gist(error)})"
        return refuse(message, "register the architecture that the file was saved from", "source")

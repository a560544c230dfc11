"""State dicts that are loaded into an architecture which the host registered."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...operator import Advice
from ...registry import Provider, Registry
from ...spelling import closest
from ...text import did_you_mean, listing
from ...tracing.meta import CPU, META, to_meta
from ...tracing.tensors import first_tensor, is_tensor
from ...values import brief, literal
from ..request import Refusal, Request, gist, refuse
from ..sources.source_names import SCHEME, local_path
from ..sources.weights import digest_of, file_digest, read_tensors, unreadable
from .backend import OTHER, TAPS, Architecture, Assembly, Library, misshapen, submodules
from .loaders import cast

_ROUTE = "forward"


@dataclass(frozen=True)
class Run:
    """Runs a provider's module. Exported source gets a copy, and pickles hold its name."""

    name: str
    readout: Callable[[Any, Any], Any] | None
    tapped: bool

    def __call__(self, model: Any, x: torch.Tensor, mask: torch.Tensor | None) -> dict[str, Any]:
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
        return Architecture("tensor", None, submodules(model), routes, guessed_sizes=_guess_sizes(model))

    def skeleton(self, route: str, dtype: torch.dtype) -> Assembly:
        return Assembly(cast(self._on_meta(), dtype), self.run)

    def load(self, route: str, dtype: torch.dtype) -> Assembly:
        state = self._read() if self.state is None else self.state
        model = cast(self._build(CPU), torch.float32)
        if any(tensor.is_meta for tensor in itertools.chain(model.parameters(), model.buffers())):
            raise self._reused()
        self._fill(model, state)
        return Assembly(cast(model, dtype), self.run)

    def check_file(self) -> None:
        """Raise what `load` would say of a file that does not fit, without allocating a module."""
        state = self._read()
        self._fill(self._on_meta(), state)

    def _fill(self, model: nn.Module, state: Mapping[str, Any]) -> None:
        try:
            model.load_state_dict(state, strict=True)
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

    def _read(self) -> Mapping[str, Any]:
        path = _file(self.request)
        try:
            # One handle serves both, so the file cannot be replaced between the check and the read.
            with path.open("rb") as file:
                _check_digest(self.request, digest_of(file))
                file.seek(0)
                if path.suffix == ".safetensors":
                    return read_tensors([path], "copy or save it again")
                state = torch.load(file, map_location="cpu", weights_only=True)
        except Refusal:
            raise
        except pickle.UnpicklingError as error:
            message = (
                f"{self.request.source} holds more than tensors and plain containers, so reading it could run code"
            )
            raise refuse(message, "write it with torch.save(model.state_dict(), path)", "source") from error
        except PermissionError as error:
            raise unreadable(path, error) from None
        except Exception as error:
            message = f"{self.request.source} is truncated, or was not written by torch.save ({gist(error)})"
            raise refuse(message, "copy or save it again", "source") from error
        if not isinstance(state, Mapping):
            message = f"{self.request.source} holds a {type(state).__name__}, not a state dict"
            raise refuse(message, "write it with torch.save(model.state_dict(), path)", "source")
        return state

    def _misfit(self, model: nn.Module, state: Mapping[str, Any], error: Exception) -> Refusal:
        own = model.state_dict()
        found = {
            "missing": [name for name in own if name not in state],
            "unexpected": [str(name) for name in state if name not in own],
            "of another shape": [
                f"{name} ({misshapen(state[name].shape, tensor.shape)})"
                for name, tensor in own.items()
                if isinstance(state.get(name), torch.Tensor) and state[name].shape != tensor.shape
            ],
        }
        faults = "; ".join(f"{what}: {listing(names, most=4)}" for what, names in found.items() if names)
        remedy = "register the architecture that the file was saved from"
        if nested := [key for key, value in state.items() if isinstance(value, Mapping) and value.keys() & own.keys()]:
            remedy = f"the state dict is under {brief(nested[0])}; save that alone"
        elif state and all(str(name).startswith("module.") for name in state):
            remedy = "it was saved from a parallel wrapper; save model.module.state_dict()"
        return refuse(f"{self.request.source} does not fit {self.name} ({faults or gist(error)})", remedy, "source")

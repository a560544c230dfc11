"""Run a copy of a module under `Wiring`. The module itself, its hooks and the random state are left alone."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from ...isolation.randomness import own_randomness
from ...isolation.silence import warnings_ignored
from ...tracing.meta import CPU, META, shallow_copy, without_values
from ..exporters.sample_inputs import sizes_near
from ..model import Model, input_dtype
from ..runtime.free_axes import concrete
from ..state.slots import PARAMETER, slots_of
from .layers import Layer
from .wiring import Wiring

Inputs = Mapping[str, tuple[tuple[int, ...], torch.dtype]]
"""Shapes and dtypes, by name."""

_LENGTHS = (13, 64, 224)
"""What free sizes are tried at. Deep convolutional networks need the larger ones."""


class Call(NamedTuple):
    """One way to run a module."""

    inputs: Inputs
    run: Callable[[nn.Module, dict[str, torch.Tensor]], object]


class Pass(NamedTuple):
    """A module to watch, with the ways of calling it to try in turn."""

    module: nn.Module
    calls: Sequence[Call]
    name_of: Callable[[str], str] = str
    """From a name in the module's state dict to the name that the layers have for that tensor."""


def sample_inputs(model: Model) -> list[Inputs]:
    """Small inputs that the model's plan allows."""
    samples: list[Inputs] = []
    for length in _LENGTHS:
        sizes = sizes_near(model.plan, {}, batch=2, start=length)
        ports = model.plan.inputs
        sample = {port.name: (concrete(port.shape, sizes) or (), input_dtype(model, port)) for port in ports}
        if sample not in samples:
            samples.append(sample)
    return samples


def calls_with(samples: Sequence[Inputs], module: nn.Module) -> list[Call]:
    """The ways to give a module the inputs of another: by name, by position, or only the first."""
    try:
        parameters = inspect.signature(module.forward).parameters
    except (TypeError, ValueError):  # TorchScript's has no signature
        return []
    calls = []
    for sample in samples:
        if all(name in parameters for name in sample):
            calls.append(Call(sample, lambda module, inputs: module(**inputs)))
            continue
        calls.append(Call(sample, lambda module, inputs: module(*inputs.values())))
        if len(sample) > 1:
            calls.append(Call(sample, lambda module, inputs: module(next(iter(inputs.values())))))
    return calls


def with_uses(layers: Sequence[Layer], passes: Sequence[Pass]) -> list[Layer]:
    """The layers with what the passes do to each. If no way of running works, this raises what the first one did."""
    failures = []
    # Fake tensors get past transformers' checks of values. Real ones are for code that branches on its data.
    for device, fake in ((META, False), (META, True), (CPU, False)):
        for attempt in zip(*(one_pass.calls for one_pass in passes)):
            wiring = Wiring()
            try:
                for one_pass, call in zip(passes, attempt):
                    _watch(wiring, layers, one_pass, call, device, fake)
            except Exception as error:
                failures.append(error)
            else:
                uses = wiring.finish()
                return [replace(layer, uses=uses.get(layer.name, ())) for layer in layers]
    raise failures[0] if failures else TypeError("it has no forward in Python")


def _watch(
    wiring: Wiring, layers: Sequence[Layer], one_pass: Pass, call: Call, device: torch.device, fake: bool
) -> None:
    copy = inert_copy(one_pass.module, device)
    for module in copy.modules():
        if isinstance(module, ParametrizationList):
            _bypass(module)
    layer_of = {layer.main.name: layer.name for layer in layers}
    for name, slot in slots_of(copy).items():
        layer = layer_of.get(one_pass.name_of(name))
        if layer is not None and slot.tensor.is_floating_point():
            wiring.add_weight(slot.tensor, layer, is_buffer=slot.kind != PARAMETER)

    with _quietly(), without_values(fake) if device == META else CPU:
        inputs = {}
        for position, (name, (shape, dtype)) in enumerate(call.inputs.items()):
            inputs[name] = torch.ones(shape, dtype=torch.float32 if dtype.is_floating_point else dtype)
            wiring.add_input(inputs[name], position)
        with wiring:
            call.run(copy, inputs)


def _bypass(parametrization: ParametrizationList) -> None:
    """Let the stored tensor stand for the computed one. What is done to compute it is no use of the layer."""
    stored = getattr(parametrization, "original" if parametrization.is_tensor else "original1", None)
    if stored is not None:
        vars(parametrization)["forward"] = lambda: stored


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    # In inference mode, PyTorch would not break `linear` and `matmul` down into the operations that are watched.
    with warnings_ignored(), own_randomness(), torch.inference_mode(False), torch.no_grad():
        yield


def inert_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """A float32 copy in eval mode, without the user's hooks, in which no two places hold the same tensor."""

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        made = torch.empty(tensor.shape, dtype=dtype, device=device)
        if device != META:
            made.copy_(tensor)
        return nn.Parameter(made, requires_grad=False) if isinstance(tensor, nn.Parameter) else made

    with _quietly():
        copy = shallow_copy(module)
        for original, part in zip(module.modules(), list(copy.modules())):
            for holder in ("_parameters", "_buffers"):
                for name, tensor in getattr(original, holder).items():
                    getattr(part, holder)[name] = None if tensor is None else copied(tensor)
            for name, value in vars(original).items():
                if isinstance(value, torch.Tensor):
                    vars(part)[name] = copied(value)
            _disarm(part)
    return copy


def _disarm(module: nn.Module) -> None:
    module.training = False
    module._compiled_call_impl = None
    module._forward_hooks.clear()
    for key, hook in list(module._forward_pre_hooks.items()):
        if not type(hook).__module__.startswith("torch.nn.utils"):  # weight norm and pruning compute the weight so
            del module._forward_pre_hooks[key]
    for name, child in module._modules.items():
        if child is not None and "_orig_mod" in child._modules:
            module._modules[name] = child._modules["_orig_mod"]

"""Open what the weights come from: a module, a state dict, a file, or a published checkpoint."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...errors import HNDLError
from ...pretrained.request import Refusal
from ...pretrained.sources.source_names import SCHEME, local_path
from ...pretrained.state_dicts.finding import TOP, state_dicts
from ...pretrained.state_dicts.reading import Contents, read_contents
from ...pretrained.state_dicts.unpickling import unwrapped_name
from ...text import listing
from ...tracing.meta import CPU
from ...values import brief, literal
from ..state.slots import walk
from ..wrappers import MERGE_ADAPTERS, inside_wrappers
from .layers import Layer, layers_of, squeezed
from .published import open_published
from .running import Inputs, Pass, calls_with, inert_copy
from .sides import Side, check_values, state_of, watched, without_node_prefix

_KINDS = 'pass a module, a state dict, the path of a file or a folder, or a name such as "hf://timm/resnet18.a1_in1k"'


def open_source(source: object, key: str, samples: Sequence[Inputs], targets: Sequence[Layer]) -> Side:
    """`samples` are inputs of the model, to run a module on. `targets` are the model's layers."""
    if isinstance(source, nn.Module):
        return _of_module(source, key, samples)
    if isinstance(source, Mapping):
        return _of_contents(source, key, "the state dict", targets)
    if not isinstance(source, str | os.PathLike):
        raise HNDLError("E_ARGUMENT", f"weights cannot be loaded from a {type(source).__name__}", help=_KINDS)
    name = os.fspath(source)
    if not name.strip():
        raise HNDLError("E_ARGUMENT", "the source of the weights is empty", help=_KINDS)
    try:
        if name.startswith(SCHEME) or local_path(name).is_dir():
            return open_published(name, key)
        contents = read_contents(local_path(name))
    except Refusal as refusal:
        raise _reworded(refusal) from refusal.__cause__
    return _of_contents(contents, key, name, targets)


def _reworded(refusal: Refusal) -> HNDLError:
    """A refusal's advice is an edit to a `pretrained` call. Here, only another spelling of the source can follow it."""
    remedies = [advice.text for advice in refusal.advice if advice.arguments.keys() == {"source"}]
    remedy = "; ".join(filter(None, [refusal.diagnostics[0].help, *remedies])) or _KINDS
    return HNDLError(refusal.code, refusal.message, help=remedy)


def _of_module(wrapped: nn.Module, key: str, samples: Sequence[Inputs]) -> Side:
    if key:
        remedy = f"pass the submodule itself, as in source.{key}"
        raise HNDLError("E_ARGUMENT", "key= chooses among the state dicts of a file, not in a module", help=remedy)
    module = inside_wrappers(wrapped)
    label = type(module).__name__
    if hasattr(module, "peft_config"):
        raise HNDLError("E_WEIGHTS", f"{label} has adapters beside its weights", help=MERGE_ADAPTERS)
    state = state_of(module)
    check_values(state, label, "pass a module that has its weights, or the file that holds them")
    side = watched(label, state, [Pass(module, calls_with(samples, module), without_node_prefix)])
    parametrized = {path: part for path, part in walk(module) if nn.utils.parametrize.is_parametrized(part, "weight")}
    # A copy computes them, because reading a spectrally normalized weight in training mode changes the module.
    computed: Any = {without_node_prefix(path): inert_copy(part, CPU).weight for path, part in parametrized.items()}
    return replace(side, computed=computed)


def _of_contents(contents: Contents, key: str, label: str, targets: Sequence[Layer]) -> Side:
    choices = {".".join(map(str, path)) or TOP: _tensors(mapping) for path, mapping in state_dicts(contents)}
    if not choices:
        remedy = "write it with torch.save(model.state_dict(), path)"
        raise HNDLError("E_WEIGHTS", f"{label} holds no tensors under names", help=remedy)
    state = _named(choices, key, label) if key else _only(choices, label, targets)
    check_values(state, label, "pass the state dict of a module that has its weights")
    return Side(label, layers_of(state))


def _tensors(mapping: Mapping[Any, Any]) -> dict[str, torch.Tensor]:
    """A state dict without what wrappers add to its names."""
    state = {name: value for name, value in mapping.items() if isinstance(name, str) and torch.is_tensor(value)}
    plain = {unwrapped_name(name): tensor for name, tensor in state.items()}
    if len(plain) < len(state):  # as when `module.` marks a second copy
        plain = state
    return {without_node_prefix(name): tensor for name, tensor in plain.items()}


def _only(choices: dict[str, dict[str, torch.Tensor]], label: str, targets: Sequence[Layer]) -> dict[str, torch.Tensor]:
    """A training loop's file has other tensors too, such as a loss or a random state, which fit no layer."""
    shapes = {squeezed(target.main.tensor.shape) for target in targets} - {()}
    keys = [key for key, state in choices.items() if any(squeezed(each.shape) in shapes for each in state.values())]
    keys = keys or list(choices)
    if len(keys) > 1:
        raise _choose_among(keys, f"{label} holds {len(keys)} state dicts: {listing([literal(key) for key in keys])}")
    return choices[keys[0]]


def _named(choices: dict[str, dict[str, torch.Tensor]], key: str, label: str) -> dict[str, torch.Tensor]:
    """The key leads to a state dict, and may go on with a prefix of its names."""
    if key in choices:
        return choices[key]
    parts = {}
    for path, state in choices.items():
        prefix = key.removeprefix(f"{path}.") + "."
        part = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
        if part:
            parts[prefix[:-1] if path == TOP else f"{path}.{prefix[:-1]}"] = part
    if len(parts) != 1:
        message = f"{label} has {'several state dicts' if parts else 'no state dict'} under {brief(key)}"
        raise _choose_among(list(parts or choices), message)
    return parts.popitem()[1]


def _choose_among(keys: Sequence[str], message: str) -> HNDLError:
    return HNDLError("E_WEIGHTS", message, help="choose with " + listing([f"key={literal(key)}" for key in keys], "or"))

"""Read the layers of a module, be it the model or the source."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from ...errors import HNDLError
from ...pretrained.request import gist
from ..state.slots import DERIVED, is_sharded, slots_of
from .layers import Layer, layers_of
from .layouts import as_used
from .running import Pass, with_uses

_NODE_PREFIX = re.compile(r"(?:^|(?<=\.))nodes\.n_")


@dataclass(frozen=True)
class Side:
    """The layers of the model, or of the source."""

    label: str
    layers: Sequence[Layer]
    has_run: bool = False
    """Whether the layers come with their uses."""
    failure: str = ""
    """Why a module could not be run."""
    computed: dict[str, torch.Tensor] = field(default_factory=dict)
    """By layer: the weights that a module's parametrizations give."""


def without_node_prefix(name: str) -> str:
    """`head.weight` for `nodes.n_head.weight`, as an HNDL model's state dict has it."""
    return _NODE_PREFIX.sub("", name)


def state_of(module: nn.Module, name_of: Callable[[str], str] = without_node_prefix) -> dict[str, torch.Tensor]:
    """The module's own tensors. A submodule that has several names is listed under its first."""
    state = {}
    seen = set()
    for name, slot in slots_of(module).items():
        if slot.kind != DERIVED and (id(slot.module), slot.attribute) not in seen:
            seen.add((id(slot.module), slot.attribute))
            state[name_of(name)] = slot.tensor
    return state


def check_values(state: dict[str, torch.Tensor], owner: str, remedy: str) -> None:
    """`remedy` says how to give the owner values."""
    for name, tensor in state.items():
        if is_sharded(tensor):
            remedy = "load the weights before sharding, from a state dict of whole tensors"
            raise HNDLError("E_WEIGHTS", f"{name} of {owner} is sharded", help=remedy)
        if nn.parameter.is_lazy(tensor):
            raise HNDLError("E_WEIGHTS", f"{name} of {owner} has no shape yet", help="run it once first")
        if tensor.is_meta:
            raise HNDLError("E_WEIGHTS", f"{name} of {owner} is on the meta device, with no values", help=remedy)


def watched(label: str, state: dict[str, torch.Tensor], passes: Sequence[Pass]) -> Side:
    """The layers in their order of use. Those that were not used come last."""
    layers = layers_of(state)
    try:
        layers = [as_used(layer) for layer in with_uses(layers, passes)]
    except Exception as error:
        return Side(label, layers, failure=gist(error))
    layers.sort(key=lambda layer: (not layer.uses, layer.uses[0].position if layer.uses else 0))
    return Side(label, layers, has_run=True)

"""Keep frozen parts of a model in eval mode, so that their batch statistics and dropout stop with their weights."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torch import nn

from ..operator.declaration import Operator
from ..solver import Node


class Frozen(NamedTuple):
    """A node that the config froze, wholly or in part. Pickled models hold this class."""

    whole: bool
    """Whether the node is frozen by default or as a whole. Then its parts without parameters, such as dropout, stop."""
    leader: nn.Module | None = None
    """For a node without parameters: the frozen neighbour that it follows. When the user unfreezes that, both train."""


def frozen_nodes(nodes: Sequence[Node], operators: Sequence[Operator], modules: nn.ModuleDict) -> dict[str, Frozen]:
    """The nodes that the config froze, by their keys in `modules`."""
    frozen = {}
    for node, operator in zip(nodes, operators):
        trainable = node.options.trainable
        if not operator.trainable or trainable is False:
            frozen[f"n_{node.id}"] = Frozen(whole=True)
        elif isinstance(trainable, Mapping):
            frozen[f"n_{node.id}"] = Frozen(whole=False)

    for is_frozen, run in itertools.groupby(nodes, lambda node: node.options.trainable is False):
        if is_frozen:
            frozen |= _followers({f"n_{node.id}": modules[f"n_{node.id}"] for node in run})
    return frozen


def _followers(run: Mapping[str, nn.Module]) -> dict[str, Frozen]:
    """In a run of frozen nodes, each one without parameters follows the last one with some, or else the first."""
    leader = next(filter(_has_parameters, run.values()), None)
    if leader is None:
        return {}
    followers = {}
    for key, module in run.items():
        if _has_parameters(module):
            leader = module
        else:
            followers[key] = Frozen(whole=True, leader=leader)
    return followers


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def hold_frozen(parent: nn.Module, frozen: Mapping[str, Frozen]) -> None:
    """After `parent.train()`, put back in eval mode those of its children that are still frozen."""
    for key, (whole, leader) in frozen.items():
        child = parent._modules.get(key)
        if child is None:  # `parent` is a slice of the model
            continue
        leader_trains = leader is not None and any(parameter.requires_grad for parameter in leader.parameters())
        if not leader_trains:
            keep_frozen_parts_in_eval(child, whole)


# `to_python_source` copies this function into the exported file, so it must call no helper.
def keep_frozen_parts_in_eval(module: nn.Module, whole: bool) -> None:
    """Stop batch statistics and dropout wherever nothing trains."""
    trains = [parameter.requires_grad for parameter in module.parameters()]
    if not any(trains):
        has_state = bool(trains) or next(module.buffers(), None) is not None
        if has_state or whole:
            module.eval()
    elif hasattr(module, "base_layer"):  # a peft adapter, whose own dropout trains with it
        keep_frozen_parts_in_eval(module.get_submodule("base_layer"), whole)
    elif not all(trains):
        for child in module.children():
            keep_frozen_parts_in_eval(child, whole)


@contextlib.contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode for a while."""
    with modes_restored(module):
        module.eval()
        yield


@contextlib.contextmanager
def modes_restored(module: nn.Module) -> Iterator[None]:
    """Afterwards each submodule has the mode that it had before."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode

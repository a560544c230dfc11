"""Hold modules in eval mode: what a config froze for as long as it stays frozen, and others for a moment."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torch import nn

from ..operator.declaration import Operator
from ..solver import Node


class Frozen(NamedTuple):
    """A node that the config froze in whole or part."""

    whole: bool
    """Whether frozen is the rule for it, so that its parts without parameters stop too."""
    leader: nn.Module | None = None
    """For a node without parameters, the frozen neighbour that it thaws with."""


def frozen_nodes(nodes: Sequence[Node], operators: Sequence[Operator], modules: nn.ModuleDict) -> dict[str, Frozen]:
    """By the nodes' keys in `modules`."""
    found = {
        f"n_{node.id}": Frozen(not operator.trainable or node.options.trainable is False)
        for node, operator in zip(nodes, operators)
        if not operator.trainable or node.options.trainable not in (None, True)
    }
    for frozen, run in itertools.groupby(nodes, lambda node: node.options.trainable is False):
        keys = [f"n_{node.id}" for node in run if frozen]
        weighted = dict.fromkeys(key for key in keys if next(modules[key].parameters(), None) is not None)
        leader = next(iter(weighted), None)
        for key in keys:
            if key in weighted:
                leader = key
            elif leader:
                found[key] = Frozen(True, modules[leader])
    return found


def hold_frozen(parent: nn.Module, frozen: Mapping[str, Frozen]) -> None:
    for name, (whole, leader) in frozen.items():
        thawed = leader is not None and any(parameter.requires_grad for parameter in leader.parameters())
        if (child := parent._modules.get(name)) is not None and not thawed:
            keep_frozen_parts_in_eval(child, whole)


def keep_frozen_parts_in_eval(module: nn.Module, whole: bool) -> None:
    """Stop batch statistics and dropout wherever nothing trains."""
    trains = [parameter.requires_grad for parameter in module.parameters()]
    if not any(trains):
        if trains or whole or next(module.buffers(), None) is not None:
            module.eval()
    elif hasattr(module, "base_layer"):  # a peft adapter, whose own dropout trains with it
        keep_frozen_parts_in_eval(module.get_submodule("base_layer"), whole)
    elif not all(trains):
        for child in module.children():
            keep_frozen_parts_in_eval(child, whole)


@contextlib.contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    """Afterwards each part has its own mode again, which `train` would not give it."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, mode in modes:
            part.training = mode

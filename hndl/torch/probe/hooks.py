"""Be called back as each node of a model runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ...solver import Node
from ...tracing.recorder import ModuleCall, Recorder
from ..model import Model


def node_hooks(
    model: Model, after: Callable[[Node, Any], Any], before: Callable[[Node], None] | None = None
) -> Recorder:
    """`after` gets a node's result, and may return another in its place."""
    users: dict[nn.Module, list[Node]] = {}  # a module that was assigned to several nodes runs for each in turn
    for node in model.plan.nodes:
        users.setdefault(model[node.id], []).append(node)
    turns = {module: itertools.cycle(nodes) for module, nodes in users.items()}
    running: dict[ModuleCall, Node] = {}

    def start(call: ModuleCall) -> None:
        running[call] = next(turns[call.module])
        if before:
            before(running[call])

    def finish(call: ModuleCall) -> None:
        replacement = after(running.pop(call), call.output)
        if replacement is not None:
            call.output = replacement

    modules = {node.id: model[node.id] for node in model.plan.nodes}
    return Recorder(modules, before=start, after=finish, keep_values=False)


def output_ids(node: Node) -> list[str]:
    """The ids of the readings that a node's outputs get."""
    if len(node.output_shapes) == 1:
        return [node.id]
    return [f"{node.id}.{port}" for port in node.output_shapes]


def by_id(node: Node, result: Any) -> dict[str, torch.Tensor]:
    """A node's result, which is a tensor, a tuple or a mapping by port, as tensors by the ids of their readings."""
    if isinstance(result, torch.Tensor):
        result = [result]
    elif isinstance(result, Mapping):
        result = [result[port] for port in node.output_shapes]
    return dict(zip(output_ids(node), result))

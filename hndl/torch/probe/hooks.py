"""Be called back as each node of a model runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn

from ...description import NodeInfo
from ...tracing.recorder import ModuleCall, Recorder
from .sites import SiteWatcher
from .subject import Subject


def node_hooks(
    subject: Subject, after: Callable[[NodeInfo, object], object], before: Callable[[NodeInfo], None] | None = None
) -> AbstractContextManager[object]:
    """`after` gets a node's result. For a model, it may return another in its place."""
    if subject.sites:
        return SiteWatcher(subject.module, subject.sites, after, before).watching()
    users: dict[nn.Module, list[NodeInfo]] = {}  # a module that was assigned to several nodes runs for each in turn
    for node in subject.description.nodes:
        users.setdefault(subject.layers[node.id], []).append(node)
    turns = {module: itertools.cycle(nodes) for module, nodes in users.items()}
    running: dict[ModuleCall, NodeInfo] = {}

    def start(call: ModuleCall) -> None:
        running[call] = next(turns[call.module])
        if before:
            before(running[call])

    def finish(call: ModuleCall) -> None:
        replacement = after(running.pop(call), call.output)
        if replacement is not None:
            call.output = replacement

    return Recorder(subject.layers, before=start, after=finish, keep_values=False)


def output_ids(node: NodeInfo) -> list[str]:
    """The ids of the readings that a node's outputs get."""
    if len(node.outputs) == 1:
        return [node.id]
    return [f"{node.id}.{port.name}" for port in node.outputs]


def by_id(node: NodeInfo, result: Any) -> dict[str, torch.Tensor]:
    """A node's result, which is a tensor, a tuple or a mapping by port, as tensors by the ids of their readings."""
    if isinstance(result, torch.Tensor):
        result = [result]
    elif isinstance(result, Mapping):
        result = [result[port.name] for port in node.outputs]
    return dict(zip(output_ids(node), result))

"""Be called back as each node of a model runs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ...solver import Node
from ..model import Model


@contextlib.contextmanager
def node_hooks(
    model: Model, after: Callable[[Node, Any], Any], before: Callable[[Node], None] | None = None
) -> Iterator[None]:
    """`after` gets a node's result, and may return another in its place."""
    users: dict[nn.Module, list[Node]] = {}  # a module that was assigned to several nodes runs for each in turn
    for node in model.plan.nodes:
        users.setdefault(model[node.id], []).append(node)
    with contextlib.ExitStack() as stack:
        for module, nodes in users.items():
            ends = itertools.cycle(nodes)
            stack.enter_context(module.register_forward_hook(lambda _, __, out, ends=ends: after(next(ends), out)))
            if before:
                starts = itertools.cycle(nodes)
                stack.enter_context(module.register_forward_pre_hook(lambda *_, starts=starts: before(next(starts))))
        yield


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


def map_tensors(result: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A result of the same form, with each tensor changed."""
    if isinstance(result, Mapping):
        return {name: map_tensors(part, change) for name, part in result.items()}
    if isinstance(result, tuple | list):
        return tuple(map_tensors(part, change) for part in result)
    return change(result) if isinstance(result, torch.Tensor) else result

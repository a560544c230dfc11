"""The checkpoints in a saved model. The file records each one's configuration, so that it loads without the source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...operator import CheckpointSupport
from ...plan.to_graph import checkpoint_support
from ...registry import Registry
from ...solver import Node
from ..model import Model, module_of
from ..state.slots import walk

CheckpointRecord = dict[str, Any]
"""What `CheckpointSupport.record` gave, and the alias of its `operator`."""

_RELEASE_1_OPERATOR = "pretrained"
"""The records of the first release name no operator, since only this one had checkpoints."""


def checkpoint_nodes(model: Model) -> Iterator[tuple[Node, CheckpointSupport]]:
    for node in model.plan.nodes:
        if support := checkpoint_support(node, model.plan.registry):
            yield node, support


def checkpoint_records(model: Model) -> list[CheckpointRecord]:
    """One record for each distinct checkpoint."""
    records = {}
    for node, support in checkpoint_nodes(model):
        if f"n_{node.id}" not in model.nodes:  # `save` refuses this later, in better words
            continue
        _, module = next(walk(module_of(model, node)))  # without a wrapper such as torch.compile's
        if record := support.record(module):
            records[node.op, record["source"], record["revision"]] = {**record, "operator": node.op}
    return list(records.values())


def with_checkpoints(
    registry: Registry, records: Sequence[CheckpointRecord], state: Mapping[str, torch.Tensor] | None = None
) -> Registry:
    """A registry whose operators use these records. With a node's `state`, they take their weights from it too."""
    by_alias: dict[str, list[CheckpointRecord]] = {}
    for record in records:
        by_alias.setdefault(record.get("operator", _RELEASE_1_OPERATOR), []).append(record)
    for alias, own_records in by_alias.items():
        operator = registry.get(alias)  # reading the plan reports one that is missing
        if operator and operator.capabilities.checkpoint:
            registry = operator.capabilities.checkpoint.with_records(registry, own_records, state)
    return registry

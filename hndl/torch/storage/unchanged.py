"""Check that a model is still what its plan builds. `load` builds from the plan, so any change would be lost."""

from __future__ import annotations

import itertools

from torch import nn

from ...errors import HNDLError, warn_caller
from ...plan.to_graph import checkpoint_support
from ...registry import Registry
from ...solver import Node
from ..model import Model, module_of
from ..state.changes import module_changes, setting_changes, stored_specs, tensor_changes
from ..state.construct import node_error
from ..state.inventory import Recipe
from ..state.slots import slots_of, walk
from ..wrappers import MERGE_ADAPTERS

_CHANGED = "the model is no longer what its plan builds"
_OR_STATE_DICT = "make the change in the config and carry the weights over, or save model.state_dict() yourself"


def check_unchanged(model: Model, registry: Registry) -> None:
    """Raise if a module or a tensor differs, and warn if only a setting does."""
    plan = model.plan
    strangers = [name for name in (*model._modules, *model._parameters, *model._buffers) if name != "nodes"]
    planned_keys = {f"n_{node.id}" for node in plan.nodes}
    strangers += [f"nodes.{key}" for key in sorted(planned_keys ^ set(model.nodes))]
    if strangers:
        raise HNDLError("E_INTEGRITY", f"{_CHANGED}: {strangers[0]} was added or removed", help=_OR_STATE_DICT)

    planned: dict[Recipe, nn.Module] = {}
    for node in plan.nodes:
        support = checkpoint_support(node, registry)
        if support and not support.can_construct(node.args, registry):  # `load` checks it instead
            continue
        recipe = Recipe.of(node, plan.dtype, registry)
        if recipe not in planned:
            planned[recipe] = recipe.on_meta()
        _check_node(node, module_of(model, node), planned[recipe])


def _check_node(node: Node, module: nn.Module, planned: nn.Module) -> None:
    parts = dict(walk(module, node.id))
    planned_parts = dict(walk(planned, node.id))
    changes = itertools.chain(
        module_changes(parts, planned_parts),
        tensor_changes(stored_specs(slots_of(module, node.id)), stored_specs(slots_of(planned, node.id))),
    )
    if change := next(changes, None):
        has_adapters = any(type(part).__module__.startswith("peft.") for part in parts.values())
        remedy = MERGE_ADAPTERS if has_adapters else _OR_STATE_DICT
        raise node_error(node, "E_INTEGRITY", f"{_CHANGED}: {change}", remedy)
    if change := next(setting_changes(parts, planned_parts), None):
        warn_caller(f"{change}, which is what load will build")

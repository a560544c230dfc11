"""Pair the layers of two plans. That depends on which of them have state, which only their modules can tell."""

from __future__ import annotations

from ..plan import ResolvedPlan
from ..plan.alignment import Alignment
from ..solver import Node
from .state.inventory import Recipe, planned_inventory


def align_layers(old: ResolvedPlan, new: ResolvedPlan) -> Alignment:
    """Which layer of `new` is which of `old`. `plan.diff` and `copy_weights` both go by this."""
    stateful: set[str] = set()
    for plan in (old, new):
        # Arguments such as affine=False decide whether a layer has state, but its input's size does not.
        for node in {(node.identity, node.args): node for node in plan.nodes}.values():
            if node.identity not in stateful and _has_state(node, plan):
                stateful.add(node.identity)
    return Alignment(old, new, stateful)


def _has_state(node: Node, plan: ResolvedPlan) -> bool:
    try:
        recipe = Recipe.of(node, plan.dtype, plan.registry)
        if recipe.operator.traced:  # a checkpoint, which is slow to construct
            return True
        inventory = planned_inventory(recipe)
    except Exception:  # a pickled plan lacks its custom operators, and their constructors may raise anything
        return True
    return bool(inventory.paths or inventory.buffer_bytes)

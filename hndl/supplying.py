"""Sort the caller's constants into plain values, and code or networks to call as layers."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from typing import Any

from .plan import ResolvedPlan
from .plan.to_graph import graph_of
from .registry import Registry, with_supplied
from .supplied import Supplied, SuppliedNetwork

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def supply(constants: Any, registry: Registry) -> tuple[Any, Registry]:
    """The constants with a `Supplied` for each that is no plain value, and a registry that has those too."""
    if not isinstance(constants, Mapping):
        return constants, registry
    found: dict[str, Supplied] = {}
    registries = []
    for key, value in constants.items():
        name = unicodedata.normalize("NFKC", str(key))
        plan = value if isinstance(value, ResolvedPlan) else _plan_of_model(value)
        if plan is not None:
            found[name] = _network(name, plan, value)
            registries.append(plan.registry)
        elif callable(value):
            from .operators._user_code import supplied_code  # loads PyTorch

            if code := supplied_code(name, value):
                found[name] = code
    if not found:
        return constants, registry
    replaced = {key: found.get(unicodedata.normalize("NFKC", str(key)), value) for key, value in constants.items()}
    return replaced, with_supplied(registry, found, registries)


def plain_constants(constants: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in constants.items() if not isinstance(value, Supplied)}


def _plan_of_model(value: object) -> ResolvedPlan | None:
    """`Model` itself is in a later layer. A module that merely wraps one is traced like any other."""
    if not callable(value) or not hasattr(value, "_guard"):
        return None
    plan = vars(value).get("plan")
    has_hooks = any(vars(value).get(name) for name in _HOOKS)  # which run only if the model itself is called
    return plan if isinstance(plan, ResolvedPlan) and not has_hooks else None


def _network(name: str, plan: ResolvedPlan, value: Any) -> Supplied:
    graph = graph_of(plan.inputs, plan.outputs, plan.nodes, plan.dtype, plan.registry)
    modules = None if value is plan else {node.id: value.nodes[f"n_{node.id}"] for node in plan.nodes}
    return SuppliedNetwork(name, graph, plan.nodes, modules)

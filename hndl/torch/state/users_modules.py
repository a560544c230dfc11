"""Modules that a model takes from the user, and does not make: an instance, or the layers of another model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...operators.user_layer import UserLayer
from ...plan import ResolvedPlan
from ...registry import USER_LAYER
from ...solver import Node
from ...supplying import supply
from ...tracing.meta import META, full_copy
from .construct import node_error
from .devices import DeviceLike
from .inventory import inventory_of
from .survey import Survey


def users_module(module: nn.Module) -> nn.Module:
    """The user's own module, if this one only calls it."""
    return module.module if isinstance(module, UserLayer) and isinstance(module.module, nn.Module) else module


def borrowed_modules(plan: ResolvedPlan) -> dict[str, nn.Module]:
    """By node id, the modules of the models that the config called."""
    found = {}
    for node_id, borrowed in plan._borrowed.items():
        modules = getattr(plan.registry.supplied.get(borrowed.model), "modules", None)
        if modules and borrowed.node in modules:
            found[node_id] = modules[borrowed.node]
    return found


def modules_in_use(plan: ResolvedPlan) -> dict[str, nn.Module]:
    """By node id, all modules that exist before the plan is built."""
    found = borrowed_modules(plan)
    for node in plan.nodes:
        is_instance = node.identity == USER_LAYER and node.args["kind"] == "module"
        if is_instance and (supplied := plan.registry.supplied.get(node.args["layer"])):
            found.setdefault(node.id, supplied.code)
    return found


def _places(plan: ResolvedPlan) -> dict[str, torch.device]:
    places = {}
    for node_id, module in modules_in_use(plan).items():
        for tensor in itertools.islice(itertools.chain(module.parameters(), module.buffers()), 1):
            places[node_id] = tensor.device
    return places


def beside_users_modules(plan: ResolvedPlan, wanted: DeviceLike) -> DeviceLike:
    """Unless a device is named, the rest is built where the user's modules are."""
    return next(iter(_places(plan).values()), wanted) if wanted in (None, "auto") else wanted


def check_places(plan: ResolvedPlan, target: torch.device) -> None:
    """The user's modules are never moved."""
    for node_id, place in _places(plan).items():
        if place != target and target != META:
            node = plan[node_id]
            name = plan._borrowed[node_id].model if node_id in plan._borrowed else node.op
            message = f"{name} is on {place}, but the model is to be built on {target}"
            raise node_error(node, "E_RUNTIME", message, f'move it first, with {name}.to("{target}")')


def check_borrowed(plan: ResolvedPlan, survey: Survey) -> None:
    """A borrowed module was made for the sizes in its own model."""
    originals = {
        name: {node.id: node for node in plan.registry.supplied[name].nodes}
        for name in {borrowed.model for borrowed in plan._borrowed.values()} & plan.registry.supplied.keys()
    }
    for node_id, module in borrowed_modules(plan).items():
        node = plan[node_id]
        name, original_id, _ = plan._borrowed[node_id]
        original = originals[name][original_id]
        planned = survey.inventories[node_id].entries
        actual = inventory_of(module).entries
        if {entry.dtype for entry in actual} != {entry.dtype for entry in planned}:
            message = f"the weights of {name} are not {plan.dtype}, as the rest of the network is"
            raise node_error(node, "E_DTYPE", message, f"convert it first, with {name}.to(torch.{plan.dtype})")
        if _outline(original) != _outline(node) or [e.shape for e in actual] != [e.shape for e in planned]:
            message = f"{original.op} ({original.id}) in {name} was made for other sizes than it gets here"
            raise node_error(node, "E_CONSTRAINT", message, f"give {name} the input that it was made for")


def _outline(node: Node) -> object:
    return node.symbols, [len(shape) for shape in node.input_shapes.values()]


def with_held_code(plan: ResolvedPlan, modules: nn.ModuleDict) -> ResolvedPlan:
    """A copied or unpickled model has the user's code in its layers, and its plan must name that and no other."""
    held = {module.layer: module.code for module in modules.values() if isinstance(module, UserLayer)}
    if not held:
        return plan
    _, registry = supply(held, plan.registry)
    return replace(plan, registry=registry, _borrowed={})


def copies_of(constants: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """For `load`, which must not write a file's weights over those of a module that the user may still need."""
    if not isinstance(constants, Mapping):
        return constants
    modules = {name: value for name, value in constants.items() if isinstance(value, nn.Module)}
    return {**constants, **full_copy(modules)}

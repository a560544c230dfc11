"""What `init`, `trainable` and `tie` mean for each parameter."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...errors import Diagnostic, HNDLError
from ...plan import ResolvedPlan
from ...plan.to_graph import operator_of
from ...registry import Registry
from ...shapes import format_shape
from ...solver import Node
from ...text import did_you_mean
from ...values import Initializer
from .construct import cast, construct, dtype_text, node_error
from .inventory import Entry, Inventory, inventory_of

_NEEDS_MATRIX = ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal")

Key = tuple[str, Entry]
"""A parameter of the node with this id."""


@dataclass
class Arrangement:
    """Which parameters train, and which are stand-ins for another node's."""

    trainable: dict[Key, bool] = field(default_factory=dict)
    owners: dict[Key, Key] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except HNDLError as error:
            self.problems += [
                d for d in error.diagnostics if all((d.code, d.span) != (p.code, p.span) for p in self.problems)
            ]


def arrange(nodes: Sequence[Node], inventories: Mapping[str, Inventory], registry: Registry) -> Arrangement:
    """Check the options of the nodes that have an inventory against it."""
    result, stated = Arrangement(), dict[Key, bool]()
    known = [node for node in nodes if node.id in inventories]
    for node in known:
        inventory, default = inventories[node.id], operator_of(node, registry).trainable
        if node.options.trainable is not None:
            with result.collecting():
                stated.update({(node.id, entry): value for entry, value in _stated(node, inventory).items()})
        for entry in inventory.entries:
            wanted = stated.get((node.id, entry), default and entry.requires_grad)
            result.trainable[node.id, entry] = wanted and entry.reached and entry.dtype.is_floating_point
        if node.options.init:
            with result.collecting():
                _check_init(node, inventory)

    ties: dict[Key, tuple[Node, str, Key]] = {}
    for node in known:
        for path, target in node.options.tie.items():
            other, _, other_path = target.partition(".")
            if other in inventories:
                with result.collecting():
                    own = _find(node, "tie", "E_BINDING", node.op, path, inventories[node.id])
                    theirs = _find(node, "tie", "E_BINDING", other, other_path, inventories[other])
                    _check_tie(node, path, target, own, theirs)
                    ties[node.id, own] = node, path, (other, theirs)
    for key, (node, path, owner) in ties.items():
        with result.collecting():
            seen = {key}
            while owner in ties:
                if owner in seen:
                    raise node_error(
                        node, "E_BINDING", f"the tie of {path} leads back to itself", "let one node own the parameter"
                    )
                seen.add(owner)
                owner = ties[owner][2]
            result.owners[key] = owner
            if stated.get(key, result.trainable[owner]) != result.trainable[owner]:
                state = "trains" if result.trainable[owner] else "is frozen"
                message = f"{path} is tied to a parameter of {owner[0]} that {state}, but trainable here says otherwise"
                raise node_error(
                    node, "E_TRAINABILITY", message, f"set trainable on {owner[0]}, which owns the parameter"
                )
    return result


def _find(node: Node, option: str, code: str, holder: str, path: str, inventory: Inventory) -> Entry:
    if path not in inventory.paths:
        remedy = did_you_mean(path, inventory.paths, f"parameters in {holder}")
        raise node_error(node, code, f"{option} names {path}, but {holder} has no such parameter", remedy)
    return inventory.paths[path]


def _stated(node: Node, inventory: Inventory) -> dict[Entry, bool]:
    """What the call says of each parameter. The longest prefix wins."""
    option = node.options.trainable
    if not isinstance(option, Mapping):
        return {} if option is None else dict.fromkeys(inventory.entries, option)
    found = {}
    for prefix in sorted(option, key=len):
        matching = [entry for path, entry in inventory.paths.items() if f"{path}.".startswith(f"{prefix}.")]
        if not matching:
            depth = prefix.count(".") + 1
            choices = dict.fromkeys(".".join(path.split(".")[:depth]) for path in inventory.paths)
            message = f"trainable names {prefix}, but no parameter of {node.op} starts with that"
            raise node_error(node, "E_TRAINABILITY", message, did_you_mean(prefix, choices, "parameters"))
        if option[prefix] and not any(entry.reached for entry in matching):
            message = f"{prefix} cannot train, because the output of {node.op} does not depend on it"
            raise node_error(node, "E_TRAINABILITY", message, "choose an earlier part, or a later output")
        found.update(dict.fromkeys(matching, option[prefix]))
    return found


def _check_init(node: Node, inventory: Inventory) -> None:
    for path, value in node.options.init.items():
        entry = _find(node, "init", "E_INITIALIZATION", node.op, path, inventory)
        if path in node.options.tie:
            message = f"{path} is tied to {node.options.tie[path]}, so it has no values of its own to initialise"
            raise node_error(node, "E_INITIALIZATION", message, "put init on the node that owns the parameter")
        if isinstance(value, Initializer) and value.scheme in _NEEDS_MATRIX and len(entry.shape) < 2:
            message = f"{value.scheme} needs a matrix, but {path} is {format_shape(entry.shape)}"
            raise node_error(node, "E_INITIALIZATION", message, "use a number, normal() or uniform()")
        if isinstance(value, float) and entry.dtype.is_floating_point and abs(value) > torch.finfo(entry.dtype).max:
            message = f"{value} does not fit in {dtype_text(entry.dtype)}"
            raise node_error(node, "E_INITIALIZATION", message, "use a smaller number")


def _check_tie(node: Node, path: str, target: str, own: Entry, theirs: Entry) -> None:
    if own.shape != theirs.shape:
        message = f"{path} {format_shape(own.shape)} cannot be tied to {target} {format_shape(theirs.shape)}"
        raise node_error(
            node, "E_CONSTRAINT", message, "tied parameters must have the same shape; nothing is transposed"
        )


def initialized(node: Node, plan: ResolvedPlan, device: torch.device) -> nn.Module:
    """The node's module with its initial values, in the plan's dtype."""
    operator = operator_of(node, plan.registry)
    module = construct(node, operator, device, plan.dtype, plan.registry)
    _initialize(node, module)
    cast(module, operator, plan.dtype)
    return module


def _initialize(node: Node, module: nn.Module) -> None:
    """Apply `init`. It runs before the cast, so a seed gives the same weights, rounded, in every dtype."""
    paths = inventory_of(module).paths if node.options.init else {}
    for path, value in node.options.init.items():
        parameter = module.get_parameter(paths[path].names[0])
        if parameter.is_meta:
            continue
        with torch.no_grad():
            values = parameter if parameter.dtype in (torch.float32, torch.float64) else parameter.float()
            if isinstance(value, Initializer):
                if value.scheme == "orthogonal" and values.is_mps:  # MPS has no QR decomposition
                    values = values.cpu()
                function: Any = getattr(nn.init, f"{value.scheme.replace('truncated', 'trunc')}_")
                function(values, **value.keywords)
            else:
                values.fill_(value)
            parameter.copy_(values)


@torch.no_grad()
def refresh_estimates(layer: nn.Module) -> None:
    """Spectral norm estimates a weight's size over many steps, so it must catch up with one that was replaced."""
    for part in layer.modules():
        for name, steps in getattr(part, "parametrizations", {}).items():
            for _ in range(0 if steps.original.is_meta else 15):
                getattr(part, name)


def replaces_weights(node: Node) -> bool:
    return bool(node.options.init or node.options.tie)


def apply_arrangement(arrangement: Arrangement, modules: Mapping[str, nn.Module]) -> None:
    for (node_id, entry), trains in arrangement.trainable.items():
        modules[node_id].get_parameter(entry.names[0]).requires_grad_(trains)
    for (node_id, entry), (owner_id, owner) in arrangement.owners.items():
        for name in entry.names:
            parent, _, attribute = name.rpartition(".")
            setattr(modules[node_id].get_submodule(parent), attribute, modules[owner_id].get_parameter(owner.names[0]))

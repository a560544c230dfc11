"""Check what `init`, `trainable` and `tie` say about each parameter, and apply `trainable` and `tie`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import nn

from ...errors import Diagnostic, HNDLError
from ...plan.to_graph import operator_of
from ...registry import Registry
from ...shapes import format_shape
from ...solver import Node
from ...text import did_you_mean
from ...values import Initializer
from .construct import dtype_text, node_error
from .inventory import Entry, Inventory

_NEEDS_MATRIX = ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal")

Key = tuple[str, Entry]
"""A parameter of the node with this id."""


@dataclass
class Arrangement:
    """Which parameters train, and which are tied to another."""

    trainable: dict[Key, bool] = field(default_factory=dict)
    owners: dict[Key, Key] = field(default_factory=dict)
    """For each tied parameter, the one that holds the values."""
    shared: dict[Key, Key] = field(default_factory=dict)
    """Likewise for each parameter of a node that runs another's module."""
    problems: list[Diagnostic] = field(default_factory=list)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Add an error to `problems` in place of raising it. A line in a loop is reported once."""
        try:
            yield
        except HNDLError as error:
            reported = {(problem.code, problem.span) for problem in self.problems}
            self.problems += [new for new in error.diagnostics if (new.code, new.span) not in reported]


class _Tie(NamedTuple):
    node: Node
    path: str
    target: Key


def arrange(nodes: Sequence[Node], inventories: Mapping[str, Inventory], registry: Registry) -> Arrangement:
    """Check the options of the nodes that have an inventory against it."""
    arrangement = Arrangement()
    stated: dict[Key, bool] = {}
    nodes = [node for node in nodes if node.id in inventories]
    for node in nodes:
        inventory = inventories[node.id]
        if node.options.share:
            with arrangement.collecting():
                _share(node, inventories, arrangement)
            continue
        if node.options.trainable is not None:
            with arrangement.collecting():
                for entry, trains in _stated_trainable(node, inventory).items():
                    stated[node.id, entry] = trains
        trains_by_default = operator_of(node, registry).trainable
        for entry in inventory.entries:
            usually = entry.is_new or (trains_by_default and entry.requires_grad)
            wanted = stated.get((node.id, entry), usually)
            arrangement.trainable[node.id, entry] = wanted and entry.reached and entry.dtype.is_floating_point
        if node.options.init:
            with arrangement.collecting():
                _check_init(node, inventory)

    ties = _ties(nodes, inventories, arrangement)
    for key, tie in ties.items():
        with arrangement.collecting():
            owner = arrangement.owners[key] = _final_owner(key, ties)
            owner_trains = arrangement.trainable[owner]
            if stated.get(key, owner_trains) != owner_trains:
                raise _contradicts_owner(tie, owner_id=owner[0], owner_trains=owner_trains)
    return arrangement


def _share(node: Node, inventories: Mapping[str, Inventory], arrangement: Arrangement) -> None:
    """A node that runs an earlier node's module has that node's parameters."""
    owner_id = node.options.share or ""
    own = inventories[node.id]
    theirs = inventories.get(owner_id, own)
    for entry in own.entries:
        arrangement.trainable[node.id, entry] = False
    for path, entry in own.paths.items():
        other = theirs.paths.get(path)
        if other is None or other.shape != entry.shape:
            has = format_shape(other.shape) if other else "none"
            message = f"{node.op} needs a {path} of {format_shape(entry.shape)} here, but {owner_id} has {has}"
            remedy = "give both the same kind of input, or leave share out to make a module of its own"
            raise node_error(node, "E_CONSTRAINT", message, remedy)
        if owner_id in inventories:
            arrangement.shared[node.id, entry] = (owner_id, other)
            arrangement.trainable[node.id, entry] = arrangement.trainable[owner_id, other]
    if own.buffer_bytes != theirs.buffer_bytes:
        message = f"{node.op} needs buffers of other sizes here than {owner_id} has"
        raise node_error(node, "E_CONSTRAINT", message, "give both the same kind of input, or leave share out")


def _ties(nodes: Sequence[Node], inventories: Mapping[str, Inventory], arrangement: Arrangement) -> dict[Key, _Tie]:
    ties = {}
    for node in nodes:
        for path, target in node.options.tie.items():
            other_id, _, other_path = target.partition(".")
            if other_id not in inventories:
                continue
            with arrangement.collecting():
                own = _find(node, "tie", path, inventories[node.id], holder=node.op)
                theirs = _find(node, "tie", other_path, inventories[other_id], holder=other_id)
                if own.shape != theirs.shape:
                    message = (
                        f"{path} {format_shape(own.shape)} cannot be tied to {target} {format_shape(theirs.shape)}"
                    )
                    remedy = "tied parameters must have the same shape; nothing is transposed"
                    raise node_error(node, "E_CONSTRAINT", message, remedy)
                target_key = arrangement.shared.get((other_id, theirs), (other_id, theirs))
                ties[node.id, own] = _Tie(node, path, target_key)
    return ties


def _final_owner(key: Key, ties: Mapping[Key, _Tie]) -> Key:
    """Follow a chain of ties to the parameter that is not tied itself."""
    tie = ties[key]
    seen = set()
    while key in ties:
        if key in seen:
            message = f"the tie of {tie.path} leads back to itself"
            raise node_error(tie.node, "E_BINDING", message, "let one node own the parameter")
        seen.add(key)
        key = ties[key].target
    return key


def _contradicts_owner(tie: _Tie, *, owner_id: str, owner_trains: bool) -> HNDLError:
    state = "trains" if owner_trains else "is frozen"
    message = f"{tie.path} is tied to a parameter of {owner_id} that {state}, but trainable here says otherwise"
    return node_error(tie.node, "E_TRAINABILITY", message, f"set trainable on {owner_id}, which owns the parameter")


def _find(node: Node, option: str, path: str, inventory: Inventory, *, holder: str) -> Entry:
    """The parameter that `init` or `tie` names. `holder` is what to call the node that should have it."""
    if path not in inventory.paths:
        code = "E_BINDING" if option == "tie" else "E_INITIALIZATION"
        remedy = did_you_mean(path, inventory.paths, f"parameters in {holder}")
        raise node_error(node, code, f"{option} names {path}, but {holder} has no such parameter", remedy)
    return inventory.paths[path]


def _stated_trainable(node: Node, inventory: Inventory) -> dict[Entry, bool]:
    """What the call says of each parameter. The longest prefix wins."""
    option = node.options.trainable
    if not isinstance(option, Mapping):
        return dict.fromkeys(inventory.entries, bool(option))
    stated = {}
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
        stated.update(dict.fromkeys(matching, option[prefix]))
    return stated


def _check_init(node: Node, inventory: Inventory) -> None:
    for path, value in node.options.init.items():
        entry = _find(node, "init", path, inventory, holder=node.op)
        if path in node.options.tie:
            message = f"{path} is tied to {node.options.tie[path]}, so it has no values of its own to initialise"
            raise node_error(node, "E_INITIALIZATION", message, "put init on the node that owns the parameter")
        if isinstance(value, Initializer) and value.scheme in _NEEDS_MATRIX and len(entry.shape) < 2:
            message = f"{value.scheme} needs a matrix, but {path} is {format_shape(entry.shape)}"
            raise node_error(node, "E_INITIALIZATION", message, "use a number, normal() or uniform()")
        if isinstance(value, float) and entry.dtype.is_floating_point and abs(value) > torch.finfo(entry.dtype).max:
            message = f"{value} does not fit in {dtype_text(entry.dtype)}"
            raise node_error(node, "E_INITIALIZATION", message, "use a smaller number")


def apply_arrangement(
    arrangement: Arrangement, modules: Mapping[str, nn.Module], untouched: Collection[str] = ()
) -> None:
    """Freeze and tie the parameters of the modules, which are given by node id, but for those that are `untouched`."""

    @functools.cache
    def parameters_of(node_id: str) -> dict[str, nn.Parameter]:
        """One walk over a checkpoint takes a fraction of the time of looking each parameter up."""
        return dict(modules[node_id].named_parameters(remove_duplicate=False))

    for (node_id, entry), trains in arrangement.trainable.items():
        if node_id in untouched or (node_id, entry) in arrangement.shared:
            continue
        parameters_of(node_id)[entry.names[0]].requires_grad_(trains)
    for (node_id, entry), (owner_id, owner) in arrangement.owners.items():
        if node_id in untouched:
            continue
        shared = modules[owner_id].get_parameter(owner.names[0])
        for name in entry.names:
            parent, _, attribute = name.rpartition(".")
            setattr(modules[node_id].get_submodule(parent), attribute, shared)

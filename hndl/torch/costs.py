"""Parameters, MACs and bytes of a network, measured without allocating its weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from ..description import Cost, total
from ..errors import Diagnostic, HNDLError
from ..registry import Registry
from ..shapes.conditions import Conditions
from ..solver import Node
from ..solver.results import Network, late
from ..values import FrozenDict
from .macs import measure
from .model import Model
from .runtime.free_axes import batch_axes, bind, check_conditions, concrete, given_size
from .state.inventory import Inventory, Recipe, planned_inventory
from .state.options import Arrangement, arrange
from .wrappers import inside_wrappers


class Weights(NamedTuple):
    """The parameters that a node owns."""

    parameters: int | None
    trainable: int | None
    bytes: int | None


@dataclass(frozen=True, repr=False)
class Profile(Cost):
    """The totals, with a `Cost` for each node in `rows` and under `profile["id"]`."""

    rows: tuple[Cost, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=FrozenDict)

    def __getitem__(self, node_id: str) -> Cost:
        return {row.id: row for row in self.rows}[node_id]

    def __iter__(self) -> Any:
        return iter(self.rows)

    def __repr__(self) -> str:
        return late("render").profile_text(self)


@dataclass
class Survey:
    """The state of each node that could be constructed on the meta device, and what is wrong with the options."""

    inventories: dict[str, Inventory]
    arrangement: Arrangement
    faults: dict[str, Exception]

    @classmethod
    def of(cls, network: Network, registry: Registry) -> Survey:
        inventories, faults = {}, {}
        for node in network.nodes:
            if node.status == "resolved":
                try:
                    inventories[node.id] = planned_inventory(Recipe.of(node, network.dtype, registry))
                except Exception as error:  # a constructor is the host's code; the other nodes can still be shown
                    faults[node.id] = error
        return cls(inventories, arrange(network.nodes, inventories, registry), faults)

    @classmethod
    def sound(cls, network: Network, registry: Registry) -> Survey:
        """Like `of`, but raises what a constructor raised, or else what is wrong with the options."""
        survey = cls.of(network, registry)
        for fault in survey.faults.values():
            raise fault
        if survey.problems:
            raise HNDLError.of(survey.problems)
        return survey

    @property
    def problems(self) -> list[Diagnostic]:
        faults = (d for error in self.faults.values() if isinstance(error, HNDLError) for d in error.diagnostics)
        return [*dict.fromkeys(faults), *self.arrangement.problems]

    def weights(self, node: Node) -> Weights:
        if (inventory := self.inventories.get(node.id)) is None:
            return Weights(None, None, None)
        parameters = trainable = size = 0
        for entry in inventory.entries:
            borrowed = entry.outside and self._first_users[entry.outside] != node.id
            if not borrowed and (node.id, entry) not in self.arrangement.owners:
                number = entry.size
                parameters, size = parameters + number, size + number * entry.dtype.itemsize
                trainable += number * self.arrangement.trainable[node.id, entry]
        return Weights(parameters, trainable, size)

    def state_bytes(self, node: Node) -> int:
        inventory = self.inventories.get(node.id)
        return (self.weights(node).bytes or 0) + (inventory.buffer_bytes if inventory else 0)

    @functools.cached_property
    def _first_users(self) -> dict[int, str]:
        """For each parameter that the user made and several nodes may hold, the node that counts it."""
        users: dict[int, str] = {}
        for node_id, inventory in self.inventories.items():
            for entry in inventory.entries:
                users.setdefault(entry.outside, node_id)
        return users


def parameter_counts(plan: Any, registry: Registry | None = None) -> dict[str, int]:
    """The number of parameters of each node of a plan or model, by id. A shared parameter counts once.

    >>> from hndl import resolve
    >>> parameter_counts(resolve("linear(8); relu()", input_shape=("B", 4)))
    {'n0': 40, 'n1': 0}
    """
    network = getattr(plan, "plan", plan)
    if not isinstance(network, Network):
        message = f"parameter_counts takes a plan or a model, not a {type(network).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass what resolve or network returns")
    if isinstance(model := inside_wrappers(plan), Model):
        owned = _as_built(network, {node.id: model[node.id] for node in network.nodes})
    else:
        survey = Survey.sound(network, registry or network.registry)
        owned = [survey.weights(node) for node in network.nodes]
    return {node.id: weights.parameters or 0 for node, weights in zip(network.nodes, owned)}


def profile(
    network: Network, given: Mapping[str, Any], modules: Mapping[str, nn.Module] | None = None,
    survey: Survey | None = None, macs: bool = True,
) -> Profile:  # fmt: skip
    """Measure a plan or an analysis. With `modules`, parameters are counted as they are in that model now."""
    sizes = _sizes(network, given)
    known, survey = dict(sizes), survey or Survey.of(network, network.registry)
    owned = map(survey.weights, network.nodes) if modules is None else _as_built(network, modules)
    rows, seen = [], dict[Any, Any]()
    for node, weights in zip(network.nodes, owned):
        runs = macs and node.id in survey.inventories
        like = (node.op, node.args, node.input_shapes, node.output_shapes, node.output_dtypes, runs, len(known))
        count, size = seen.get(like) or seen.setdefault(like, _pass_through(network, node, known, runs))
        rows.append(Cost(node.id, weights.parameters, weights.trainable, count, weights.bytes, size))
    return Profile(**vars(total(rows)), rows=tuple(rows), sizes=FrozenDict(sizes))


def _pass_through(network: Network, node: Node, known: dict[str, int], runs: bool) -> tuple[int | None, int | None]:
    """A node's MACs and the bytes of its outputs. Sizes that only running it shows are added to `known`."""
    shapes, macs = [concrete(shape, known) for shape in node.input_shapes.values()], None
    if runs and None not in shapes:
        macs, found = measure(Recipe.of(node, network.dtype, network.registry), tuple(shapes))
        for shape, actual in zip(node.output_shapes.values(), found or ()):
            bind(shape, actual, known)
    outputs = [(concrete(node.output_shapes[port], known), dtype) for port, dtype in node.output_dtypes.items()]
    if not all(shape and dtype for shape, dtype in outputs):
        return macs, None
    return macs, sum(math.prod(shape or ()) * getattr(torch, dtype or "").itemsize for shape, dtype in outputs)


def _as_built(network: Network, modules: Mapping[str, nn.Module]) -> list[Weights]:
    seen: set[int] = set()
    costs = {}
    for node in sorted(network.nodes, key=lambda node: bool(node.options.tie)):  # owners first
        own = [parameter for parameter in modules[node.id].parameters() if id(parameter) not in seen]
        seen.update(map(id, own))
        counts = sum(p.numel() for p in own), sum(p.numel() for p in own if p.requires_grad)
        costs[node.id] = Weights(*counts, sum(p.numel() * p.element_size() for p in own))
    return [costs[node.id] for node in network.nodes]


def _sizes(network: Network, given: Mapping[str, Any]) -> dict[str, int]:
    chosen = {name: given_size(network, name, size, f"{name}=32") for name, size in given.items()}
    conditions = Conditions(network.requirements)
    sizes = {name: conditions.nearest(name, 1) for name in batch_axes(network)} | chosen
    if given:
        check_conditions(network, sizes, "E_CONSTRAINT")
    return sizes

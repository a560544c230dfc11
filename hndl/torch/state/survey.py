"""The parameters and buffers of a whole network, found without allocating them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...caching import cached_property
from ...errors import Diagnostic, HNDLError
from ...graph import NO_OPTIONS
from ...plan.network import Network
from ...registry import Registry
from ...solver import Node
from .inventory import Inventory, Recipe, planned_inventory
from .options import Arrangement, arrange


class Weights(NamedTuple):
    """The parameters that a node owns. `None` stands for unknown."""

    parameters: int | None
    trainable: int | None
    bytes: int | None


@dataclass
class Survey:
    """The state of each node that could be constructed on the meta device, and what is wrong with the options."""

    inventories: dict[str, Inventory]
    arrangement: Arrangement
    faults: dict[str, Exception]
    """What the constructors of the other nodes raised."""
    _plain_weights: dict[int, Weights] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, network: Network, registry: Registry) -> Survey:
        inventories = {}
        faults = {}
        # The solver gives equal nodes the very same mappings, and ids are quicker to hash than those.
        known: dict[tuple[str, int, int, int], Inventory] = {}
        for node in network.nodes:
            if node.status != "resolved":
                continue
            key = (node.identity, id(node.args), id(node.input_shapes), id(node.output_shapes))
            try:
                if key not in known:
                    known[key] = planned_inventory(Recipe.of(node, network.dtype, registry))
                inventories[node.id] = known[key]
            except Exception as error:  # a constructor may be the user's code; the other nodes can still be shown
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
        refused: list[Diagnostic] = []
        for error in self.faults.values():
            if isinstance(error, HNDLError):
                refused += error.diagnostics
        return [*dict.fromkeys(refused), *self.arrangement.problems]

    def weights(self, node: Node) -> Weights:
        inventory = self.inventories.get(node.id)
        if inventory is None:
            return Weights(None, None, None)
        if node.options != NO_OPTIONS or inventory.outside:
            return self._count(node, inventory)
        # Equal nodes have the very same inventory, and without options nothing else decides.
        if id(inventory) not in self._plain_weights:
            self._plain_weights[id(inventory)] = self._count(node, inventory)
        return self._plain_weights[id(inventory)]

    def _count(self, node: Node, inventory: Inventory) -> Weights:
        parameters = trainable = size = 0
        for entry in inventory.entries:
            is_tied = node.options.share or (node.id, entry) in self.arrangement.owners
            is_counted_earlier = entry.outside and self._first_users[entry.outside] != node.id
            if is_tied or is_counted_earlier:
                continue
            parameters += entry.size
            size += entry.size * entry.dtype.itemsize
            if self.arrangement.trainable[node.id, entry]:
                trainable += entry.size
        return Weights(parameters, trainable, size)

    def state_bytes(self, node: Node) -> int:
        """The size of a node's parameters and buffers, or 0 if that is unknown."""
        if node.id not in self.inventories or node.options.share:
            return 0
        return (self.weights(node).bytes or 0) + self.inventories[node.id].buffer_bytes

    @cached_property
    def _first_users(self) -> dict[int, str]:
        """For each parameter that the user made and several nodes may hold, the node that counts it."""
        users: dict[int, str] = {}
        for node_id, inventory in self.inventories.items():
            for entry in inventory.entries:
                users.setdefault(entry.outside, node_id)
        return users

"""Parameters, MACs and bytes of a network, measured without allocating its weights."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from ..description import Cost, total
from ..plan.network import Network
from ..registry import Registry
from ..render.cost_table import cost_table
from ..shapes.conditions import Conditions
from ..solver import Node
from ..values import FrozenDict
from .macs import measure
from .runtime.free_axes import batch_axes, bind, check_conditions, concrete, given_size
from .state.inventory import Recipe
from .state.survey import Survey, Weights

__all__ = ["Cost", "Profile", "profile", "weights_as_built"]  # released pickles look for `Cost` here


@dataclass(frozen=True, repr=False)
class Profile(Cost):
    """The totals, with a `Cost` for each node in `rows` and under `profile["id"]`."""

    rows: tuple[Cost, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=FrozenDict)

    def __getitem__(self, node_id: str) -> Cost:
        return {row.id: row for row in self.rows}[node_id]

    def __iter__(self) -> Iterator[Cost]:
        return iter(self.rows)

    def __repr__(self) -> str:
        return cost_table([*self.rows, self], self.sizes)


def profile(
    network: Network,
    given: Mapping[str, object],
    *,
    modules: Mapping[str, nn.Module] | None = None,
    survey: Survey | None = None,
    macs: bool = True,
    counted: Mapping[str, int | None] = FrozenDict(),
) -> Profile:
    """Measure a plan or an analysis.

    Args:
        network: What to measure.
        given: Sizes for its free axes. The batch is 1 by default, and what depends on another missing axis is unknown.
        modules: A model's modules by node id, to count the parameters as they are now.
        survey: The network's, if the caller has it already.
        macs: Whether to count MACs, which takes most of the time.
        counted: The MACs of some nodes at these sizes, by id, if the caller has them already.
    """
    sizes = checked_sizes(network, given)
    survey = survey or Survey.of(network, network.registry)
    owned = map(survey.weights, network.nodes) if modules is None else weights_as_built(network, modules)

    known_sizes = dict(sizes)
    measured: dict[Hashable, tuple[int | None, int | None]] = {}
    rows = []
    for node, weights in zip(network.nodes, owned):
        runs = macs and node.id in survey.inventories
        # Equal nodes are measured once, unless another node has shown the size of a further axis in between.
        key = (node.op, node.args, node.input_shapes, node.output_shapes, node.output_dtypes, runs, len(known_sizes))
        figures = measured.get(key)
        if figures is None:
            node_macs = counted.get(node.id)
            if runs and (node_macs is None or _output_bytes(node, known_sizes) is None):
                node_macs = _count_macs(node, network.dtype, network.registry, known_sizes)
            figures = measured[key] = (node_macs, _output_bytes(node, known_sizes))
        node_macs, activation_bytes = figures
        row = Cost(
            id=node.id,
            parameters=weights.parameters,
            trainable_parameters=weights.trainable,
            macs=node_macs,
            parameter_bytes=weights.bytes,
            activation_bytes=activation_bytes,
        )
        rows.append(row)
    return Profile(**vars(total(rows)), rows=tuple(rows), sizes=FrozenDict(sizes))


def _count_macs(node: Node, dtype: str, registry: Registry, known_sizes: dict[str, int]) -> int | None:
    """Run a node on the meta device. The sizes that only running it shows are added to `known_sizes`."""
    shapes = [concrete(shape, known_sizes) for shape in node.input_shapes.values()]
    if None in shapes:
        return None
    macs, output_shapes = measure(Recipe.of(node, dtype, registry), tuple(filter(None, shapes)))
    for planned, actual in zip(node.output_shapes.values(), output_shapes or ()):
        bind(planned, actual, known_sizes)
    return macs


def _output_bytes(node: Node, sizes: Mapping[str, int]) -> int | None:
    size = 0
    for port, dtype in node.output_dtypes.items():
        shape = concrete(node.output_shapes[port], sizes)
        if not shape or not dtype:
            return None
        size += math.prod(shape) * getattr(torch, dtype).itemsize
    return size


def weights_as_built(network: Network, modules: Mapping[str, nn.Module]) -> list[Weights]:
    """The parameters that each node of a model has now. A shared one counts once."""
    seen: set[nn.Parameter] = set()
    weights = {}
    for node in sorted(network.nodes, key=lambda node: bool(node.options.tie)):  # owners first
        own = [parameter for parameter in modules[node.id].parameters() if parameter not in seen]
        seen.update(own)
        weights[node.id] = Weights(
            parameters=sum(parameter.numel() for parameter in own),
            trainable=sum(parameter.numel() for parameter in own if parameter.requires_grad),
            bytes=sum(parameter.numel() * parameter.element_size() for parameter in own),
        )
    return [weights[node.id] for node in network.nodes]


def checked_sizes(network: Network, given: Mapping[str, object]) -> dict[str, int]:
    """The sizes that a caller gave the free axes, and for the batch the smallest that is allowed."""
    conditions = Conditions(network.requirements)
    sizes = {name: conditions.nearest(name, 1) for name in batch_axes(network)}
    for name, size in given.items():
        sizes[name] = given_size(network, name, size, f"{name}=32")
    if given:
        check_conditions(network, sizes, "E_CONSTRAINT")
    return sizes

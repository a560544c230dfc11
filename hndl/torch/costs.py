"""Parameters, MACs, bytes and receptive fields of a network, measured without allocating its weights."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import nn

from ..description import UNKNOWN_FIELD, Cost, ReceptiveField, total
from ..plan.network import Network
from ..registry import Registry
from ..render.cost_table import cost_table
from ..shapes.conditions import Conditions
from ..solver import Node
from ..values import FrozenDict
from .macs import Measurement, measure
from .receptive_fields import NodeFields
from .runtime.free_axes import (
    batch_axes,
    bind,
    broken_conditions,
    check_conditions,
    concrete,
    given_size,
    typical_sizes,
)
from .state.inventory import Recipe
from .state.survey import Survey, Weights

__all__ = ["Cost", "Profile", "profile", "weights_as_built"]  # released pickles look for `Cost` here

_NOT_RUN = Measurement(macs=None, output_shapes=None)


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


class Measured(NamedTuple):
    profile: Profile
    fields: NodeFields


def profile(
    network: Network,
    given: Mapping[str, object],
    *,
    modules: Mapping[str, nn.Module] | None = None,
    survey: Survey | None = None,
) -> Profile:
    """What `plan.profile(**given)` gives. The arguments are those of `measure_network`."""
    measured = measure_network(network, given, modules=modules, survey=survey).profile
    typical = typical_sizes(network)
    batch = {name: typical[name] for name in batch_axes(network)}
    sizes = {**typical, **measured.sizes, **batch}
    if sizes == measured.sizes:
        return measured

    # Fields are for one example. Where an axis has no size, those count that are the same at two of its sizes.
    missing = [name for name in typical if name not in measured.sizes]
    fields = _fields_at(network, sizes)
    if missing and any(fields):
        conditions = Conditions(network.requirements)
        larger = {name: conditions.nearest(name, 2 * sizes[name]) for name in missing}
        others = _fields_at(network, sizes | larger)
        fields = [one if one == other else UNKNOWN_FIELD for one, other in zip(fields, others)]
    return replace(measured, rows=tuple(replace(row, sees=sees) for row, sees in zip(measured.rows, fields)))


def _fields_at(network: Network, sizes: Mapping[str, int]) -> list[ReceptiveField | None]:
    if broken_conditions(network, sizes):  # sizes that fit one by one may break a condition on several
        return [None] * len(network.nodes)
    return measure_network(network, sizes).fields.of_nodes


def measure_network(
    network: Network,
    given: Mapping[str, object],
    *,
    modules: Mapping[str, nn.Module] | None = None,
    survey: Survey | None = None,
    macs: bool = True,
    counted: Mapping[str, Measurement] = FrozenDict(),
) -> Measured:
    """Measure a plan or an analysis.

    Args:
        network: What to measure.
        given: Sizes for its free axes. The batch is 1 by default, and what depends on another missing axis is unknown.
        modules: A model's modules by node id, to count the parameters as they are now.
        survey: The network's, if the caller has it already.
        macs: Whether to run the nodes, for their MACs and receptive fields. That takes most of the time.
        counted: What running some nodes at these sizes shows, by id, if the caller has that already.
    """
    sizes = checked_sizes(network, given)
    survey = survey or Survey.of(network, network.registry)
    owned = map(survey.weights, network.nodes) if modules is None else weights_as_built(network, modules)

    known_sizes = dict(sizes)
    measured: dict[Hashable, tuple[Measurement, int | None]] = {}
    results = []
    for node in network.nodes:
        runs = macs and node.id in survey.inventories
        # Equal nodes are measured once, unless another node has shown the size of a further axis in between.
        key = (node.op, node.args, node.input_shapes, node.output_shapes, node.output_dtypes, runs, len(known_sizes))
        result = measured.get(key)
        if result is None:
            run = counted.get(node.id, _NOT_RUN)
            if runs and (run.macs is None or _output_bytes(node, known_sizes) is None):
                run = _run_node(node, network.dtype, network.registry, known_sizes)
            result = measured[key] = (run, _output_bytes(node, known_sizes))
        results.append(result)

    fields = NodeFields(network, sizes, [run.program for run, _ in results])
    rows = []
    for node, weights, (run, activation_bytes), sees in zip(network.nodes, owned, results, fields.of_nodes):
        row = Cost(
            id=node.id,
            parameters=weights.parameters,
            trainable_parameters=weights.trainable,
            macs=run.macs,
            parameter_bytes=weights.bytes,
            activation_bytes=activation_bytes,
            sees=sees,
        )
        rows.append(row)
    return Measured(Profile(**vars(total(rows)), rows=tuple(rows), sizes=FrozenDict(sizes)), fields)


def _run_node(node: Node, dtype: str, registry: Registry, known_sizes: dict[str, int]) -> Measurement:
    """Run a node on the meta device. The sizes that only running it shows are added to `known_sizes`."""
    shapes = [concrete(shape, known_sizes) for shape in node.input_shapes.values()]
    if None in shapes:
        return _NOT_RUN
    run = measure(Recipe.of(node, dtype, registry), tuple(filter(None, shapes)))
    for planned, actual in zip(node.output_shapes.values(), run.output_shapes or ()):
        bind(planned, actual, known_sizes)
    return run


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

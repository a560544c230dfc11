"""Measure a plan, an analysis or a model, and describe it for the displays."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn

from ..description import (
    ArgumentInfo,
    BlockInfo,
    Cost,
    Description,
    LoopInfo,
    NodeInfo,
    Origin,
    ParameterInfo,
    Part,
    TensorInfo,
)
from ..errors import HNDLError
from ..graph import Group
from ..operator.declaration import Operator
from ..plan.network import Network
from ..registry import USER_LAYER, with_identity
from ..size_reasons import SizeReasons
from ..solver import Node
from ..values import FrozenDict, literal
from .costs import Measured, measure_network
from .macs import Measurement
from .runtime.free_axes import typical_sizes
from .state.construct import dtype_text
from .state.inventory import Entry, Recipe, inventory_of
from .state.survey import Survey

if TYPE_CHECKING:
    from .traces.insides import Inside

_MOST_MEASURED = 1_000
"""Counting MACs runs each different layer once, which for thousands of them would hold the display up."""

_MOST_CACHED = 2_048

_LONGEST_INFERRED_TEXT = 28
"""An inferred text that is longer than this is a hash, such as a checkpoint's revision."""

_AUTOMATIC_ID = re.compile(r"(^|_)n\d+$")


class BuiltState(NamedTuple):
    """A model as it is now. It may have been moved, cast or frozen since it was built."""

    modules: Mapping[str, nn.Module]
    """By node id."""
    device: torch.device
    dtype: torch.dtype


def describe(
    network: Network,
    built: BuiltState | None = None,
    *,
    macs: bool | None = None,
    details: bool = True,
    insides: bool = True,
) -> Description:
    """Describe a network with its costs, for one example at `typical_sizes`.

    >>> from hndl import resolve
    >>> description = describe(resolve('linear(8, name="fc"); relu()', ("B", 4)))
    >>> [(node.id, node.cost.parameters, node.cost.macs) for node in description.nodes]
    [('fc', 40, 32), ('n1', 0, 0)]

    Args:
        network: A plan or an analysis. For a model, pass `model.plan, built_state(model)`.
        built: A model's state, to describe in place of what building would make.
        macs: Whether to count MACs. By default they are counted unless there are over 1,000 different layers.
        details: Whether to list each node's parameters and explain its sizes. For that, a plan is solved again.
        insides: Whether the details include the layers inside checkpoints and the user's modules.
    """
    if macs is None:
        macs = _count_different(network.nodes) <= _MOST_MEASURED
    modules = built.modules if built else None
    survey = Survey.of(network, network.registry)
    describer = _NodeDescriber(network, modules, survey, details)
    inner = describer.insides() if details and macs and insides else {}
    counted = {node_id: inside.measurement for node_id, inside in inner.items()}
    measured, fields = _typical_profile(network, modules, survey, macs, counted)

    described = [describer.describe(index, cost) for index, cost in enumerate(measured.rows)]
    for node in described:
        if node.id in inner and _is_worth_opening(node, inner[node.id].description):
            node.inside = inner[node.id].seen_from(fields.of_tensors(node.inputs.values()), fields.axes)
    return Description(
        inputs=tuple(TensorInfo(port.name, port.shape, port.dtype) for port in network.inputs),
        body=_nest(network.nodes, described, range(len(described)), 0, _shared_blocks(network.nodes)),
        outputs=tuple(TensorInfo(port.name, port.shape, port.dtype, port.ref) for port in network.outputs),
        dtype=network.dtype,
        weight_dtype=dtype_text(built.dtype) if built else None,
        device=str(built.device) if built else None,
        conditions=network.conditions,
        sizes=measured.sizes,
        macs_skipped=not macs,
        diagnostics=network.diagnostics,
        reasons=tuple(describer.reasons.steps) if describer.reasons else (),
        source=network.source or "",
    )


def _is_worth_opening(node: NodeInfo, inside: Description) -> bool:
    """The layers must add up to the node, which they do not if it shares its weights, or if the model has been cast."""
    adds_up = (
        replace(inside.cost, id=node.id, activation_bytes=node.cost.activation_bytes, sees=node.cost.sees) == node.cost
    )
    return adds_up and len(inside.nodes) > 1


def _typical_profile(
    network: Network,
    modules: Mapping[str, nn.Module] | None,
    survey: Survey,
    macs: bool,
    counted: Mapping[str, Measurement],
) -> Measured:
    try:
        return measure_network(
            network, typical_sizes(network), modules=modules, survey=survey, macs=macs, counted=counted
        )
    except HNDLError:
        # Sizes that fit one by one may break a condition on several. What depends on them is then unknown.
        return measure_network(network, {}, modules=modules, survey=survey, macs=macs)


def _count_different(nodes: Sequence[Node]) -> int:
    if len(nodes) <= _MOST_MEASURED:
        return len(nodes)  # an upper bound is enough, and saves hashing every node
    return len({(node.op, node.args, node.input_shapes) for node in nodes})


class _SharedPart(NamedTuple):
    """The fields of `NodeInfo` that equal nodes have in common."""

    outputs: tuple[TensorInfo, ...]
    arguments: tuple[ArgumentInfo, ...]
    category: str
    symbol: str
    summary: str


_earlier_parts: dict[Hashable, tuple[Node, _SharedPart]] = {}
"""After an edit, most nodes are as they were. Each is held, so that no other mapping gets the id of one of its own."""


class _NodeDescriber:
    """Describes the nodes of one network. Equal nodes share the work, so that thousands of them stay quick."""

    def __init__(
        self, network: Network, modules: Mapping[str, nn.Module] | None, survey: Survey, details: bool
    ) -> None:
        self._network = network
        self._modules = modules
        self._survey = survey
        self._details = details
        self.reasons = SizeReasons(network) if details else None
        names = {(node.identity, node.op) for node in network.nodes}
        self._operators = {name: with_identity(network.registry, *name) for name in names}
        self._shared_parts: dict[Hashable, _SharedPart] = {}

    def describe(self, index: int, cost: Cost) -> NodeInfo:
        node = self._network.nodes[index]
        shared = self._shared_part(node)
        return NodeInfo(
            id=node.id,
            op=node.op,
            inputs=node.inputs,
            outputs=shared.outputs,
            arguments=shared.arguments,
            cost=cost,
            parameters=self._parameters(node) if self._details else (),
            status=node.status,
            category=shared.category,
            symbol=shared.symbol,
            summary=shared.summary,
            line=node.line,
            auto_named=bool(_AUTOMATIC_ID.search(node.id)),
            reasons=self.reasons.explain(index, node) if self.reasons else {},
        )

    def insides(self) -> dict[str, Inside]:
        """The layers of each node that runs a checkpoint or the user's code, by its id."""
        network = self._network
        traced = {name for name, operator in self._operators.items() if operator and operator.traced}
        if not traced:
            return {}
        sizes = typical_sizes(network)
        from .traces.insides import inside_of  # the tracer is slow to import, and most networks do without it

        inside_once = functools.cache(inside_of)  # a loop's passes are alike
        found = {}
        for node in network.nodes:
            if (node.identity, node.op) in traced and node.id in self._survey.inventories:
                recipe = Recipe.of(node, network.dtype, network.registry)
                entries = self._paths(node).values()
                trainable = frozenset(name for entry in entries if self._trains(node, entry) for name in entry.names)
                if inside := inside_once(recipe, FrozenDict(sizes), trainable):
                    found[node.id] = inside
        return found

    def _shared_part(self, node: Node) -> _SharedPart:
        # The solver gives equal nodes the very same mappings. Comparing by value would take `1` for `True`.
        solved = (id(node.args), id(node.output_shapes), id(node.output_dtypes))
        key = (solved, node.op, node.written, node.inferred, node.policy, node.options)
        if known := self._shared_parts.get(key):
            return known
        operator = self._operators[node.identity, node.op]
        if earlier := _earlier_parts.get((key, operator)):
            _, self._shared_parts[key] = earlier
            return self._shared_parts[key]
        outputs = [TensorInfo(port, shape, node.output_dtypes[port]) for port, shape in node.output_shapes.items()]
        part = self._shared_parts[key] = _SharedPart(
            outputs=tuple(outputs),
            arguments=(*_arguments(node, operator), *self._remarks(node, operator), *_options(node)),
            category=operator.category if operator else "",
            symbol=_symbol(node, operator),
            summary=operator.summary if operator else "",
        )
        if len(_earlier_parts) > _MOST_CACHED:
            _earlier_parts.clear()
        if operator and not operator.capabilities.checkpoint:  # what is remarked of a checkpoint may change
            _earlier_parts[key, operator] = (node, part)
        return part

    def _remarks(self, node: Node, operator: Operator | None) -> Iterator[ArgumentInfo]:
        checkpoint = operator.capabilities.checkpoint if operator else None
        if checkpoint and node.status == "resolved":
            for name, text in checkpoint.remarks(node.args, self._network.registry).items():
                yield ArgumentInfo(name, literal(text), "inferred")

    def _paths(self, node: Node) -> Mapping[str, Entry]:
        """A model's parameters as they are now, or else those that building would make."""
        if self._modules is not None:
            return inventory_of(self._modules[node.id]).paths
        return self._survey.inventories[node.id].paths if node.id in self._survey.inventories else {}

    def _parameters(self, node: Node) -> tuple[ParameterInfo, ...]:
        # A parameter that the module holds under several paths is listed under the first.
        listed: dict[Entry, ParameterInfo] = {}
        for path, entry in self._paths(node).items():
            if entry not in listed:
                tied_to = f"{node.options.share}.{path}" if node.options.share else node.options.tie.get(path, "")
                listed[entry] = ParameterInfo(path, entry.shape, self._trains(node, entry), tied_to)
        return tuple(listed.values())

    def _trains(self, node: Node, entry: Entry) -> bool:
        if self._modules is not None:
            return entry.requires_grad
        arrangement = self._survey.arrangement
        parameter = (node.id, entry)
        owner = arrangement.owners.get(parameter, parameter)
        return arrangement.trainable[owner]


def _symbol(node: Node, operator: Operator | None) -> str:
    """The sign of a joint, with its number if it has one, as in `* 0.5`, `1 -` or `[:, 0]`."""
    sign = operator.capabilities.symbol if operator else ""
    if sign == "[]" and "key" in node.args:
        return f"[{node.args['key']}]"
    if not sign or "number" not in node.written:
        return sign
    number = node.args["number"]
    text = number if isinstance(number, str) else f"{number:.4g}"
    return f"{text} {sign}" if node.args["number_first"] else f"{sign} {text}"


def _arguments(node: Node, operator: Operator | None) -> Iterator[ArgumentInfo]:
    if node.identity == USER_LAYER:  # its own arguments only say how to call the user's code
        for name, value in node.args["values"].items():
            yield ArgumentInfo(f"arg{name}" if name.isdigit() else name, literal(value))
        return
    for name, value in node.args.items():
        # The wiring shows how many inputs there are.
        if name == "input_count" or _is_looked_up_text(node, operator, name):
            continue
        if value is None:
            text = "?"
        elif operator and name in operator.args:
            text = operator.args[name].show(value)
        else:
            text = literal(value)
        yield ArgumentInfo(name, text, _origin(node, name))


def _origin(node: Node, name: str) -> Origin:
    if name in node.inferred:
        return "inferred"
    if name in node.written:
        return "written"
    return "open" if node.args[name] is None else "default"


def _is_looked_up_text(node: Node, operator: Operator | None, name: str) -> bool:
    """Whether an argument is a text such as a checkpoint's revision, found or not.

    That is of no use to a reader, and would change the output whenever the checkpoint's repository changes.
    """
    declared = operator.args.get(name) if operator else None
    if declared is None or declared.type is not str or name in node.written:
        return False
    value = node.args[name]
    if value is None:
        return declared.inferable
    return name in node.inferred and len(value) > _LONGEST_INFERRED_TEXT


def _options(node: Node) -> Iterator[ArgumentInfo]:
    """The keywords that any call may have, such as `trainable`."""
    options = {"share": node.options.share} if node.options.share else node.options._asdict()
    for name, value in {"policy": node.policy, **options}.items():
        if value is not None and value != {}:
            yield ArgumentInfo(name, literal(value), "written")


def _nest(
    nodes: Sequence[Node], described: Sequence[NodeInfo], span: Sequence[int], depth: int, shared: Mapping[int, str]
) -> tuple[Part, ...]:
    """Put the nodes at the positions `span` into the loops and blocks that they were called in, from `depth` down."""

    def group_key(index: int) -> int | None:
        groups = nodes[index].groups
        return groups[depth].key if depth < len(groups) else None

    def pass_number(index: int) -> int:
        return nodes[index].groups[depth].position

    parts: list[Part] = []
    for key, run in itertools.groupby(span, group_key):
        members = list(run)
        if key is None:
            parts += [described[index] for index in members]
            continue
        group = nodes[members[0]].groups[depth]
        if group.kind == "loop":
            passes = [list(one_pass) for _, one_pass in itertools.groupby(members, pass_number)]
            nested = tuple(_nest(nodes, described, one_pass, depth + 1, shared) for one_pass in passes)
            parts.append(LoopInfo(label=group.label, passes=nested, repeats=group.repeats, line=group.line))
        else:
            parts.append(_block(group, _nest(nodes, described, members, depth + 1, shared), shared.get(key, "")))
    return tuple(parts)


def _shared_blocks(nodes: Sequence[Node]) -> dict[int, str]:
    """For each outermost block that runs the modules of another call of it, by its key: that call's name."""
    owners = {node.options.share for node in nodes} - {None}
    if not owners:
        return {}
    groups_of = {node.id: node.groups for node in nodes if node.id in owners}
    shared = {}
    for node in nodes:
        if not node.options.share:
            continue
        theirs = {group.label: group for group in reversed(groups_of[node.options.share]) if group not in node.groups}
        for group in node.groups:
            if group.kind == "block" and group.label in theirs:
                shared[group.key] = theirs[group.label].name
                break
    return shared


def _block(group: Group, body: tuple[Part, ...], shares: str) -> BlockInfo:
    # A call without `name=` is numbered after its block, as in `bottleneck_3`.
    stem, _, number = group.name.rpartition("_")
    auto_named = number.isdigit() and f"_{stem}".endswith(f"_{group.label}")
    return BlockInfo(
        label=group.label, name=group.name, body=body, line=group.line, auto_named=auto_named, shares=shares
    )

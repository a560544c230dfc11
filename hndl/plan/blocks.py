"""One call of a block as a plan of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import HNDLError
from ..graph import BlockPorts, Call, Contract, Graph, Group, Ref
from ..operator.checks import is_name
from ..shapes import Dim, Size, axis_letter
from ..solver import Node, solve
from ..solver.nodes import SolvedShape
from ..text import listing
from ..values import FrozenDict
from .plan import ResolvedPlan
from .to_graph import call_of, operator_of


class BlockPlan(NamedTuple):
    plan: ResolvedPlan
    returns_tuple: bool


def block_names(plan: ResolvedPlan) -> list[str]:
    names = (group.name for node in plan.nodes for group in node.groups if group.kind == "block")
    return list(dict.fromkeys(names))


def block_plan(plan: ResolvedPlan, name: str) -> BlockPlan | None:
    """Its inputs are the tensors among the block's arguments, and then any others that it reads from outside."""
    known: dict[str, BlockPlan | None] = vars(plan).setdefault("_block_plans", {})
    if name not in known:
        nodes = [node for node in plan.nodes if any(group.name == name for group in node.groups)]
        known[name] = _cut_out(plan, name, nodes) if nodes and name else None
    return known[name]


def _cut_out(plan: ResolvedPlan, name: str, nodes: Sequence[Node]) -> BlockPlan:
    if len({group.key for node in nodes for group in node.groups if group.name == name}) > 1:
        raise HNDLError("E_NAME", f"two calls of blocks are called {name}", help="give one of them another name")
    ports = plan._blocks.get(name) or _ports_by_wiring(plan, nodes)
    inputs = _named_inputs(name, ports, nodes)
    tensors = _tensors(plan)

    def inner(ref: Ref | None) -> Ref | None:
        return Ref(None, inputs[ref]) if ref in inputs else ref

    ids = {node.id for node in nodes}
    calls = []
    for node in nodes:
        call = call_of(node, operator_of(node, plan.registry))
        call.inputs = FrozenDict({port: inner(ref) for port, ref in call.inputs.items()})
        call.written = (*node.written, *node.inferred)  # all are settled, whatever settled them
        calls.append(_without_the_outside(call, name, ids))
    names = [f"out{index}" for index in range(len(ports.outputs))] if ports.returns_tuple else ["out"]
    shapes = _with_whole_names([tensors[ref][0] for ref in inputs])
    contract = Contract(
        inputs=dict(zip(inputs.values(), shapes)),
        input_dtypes={port: tensors[ref][1] for ref, port in inputs.items()},
        outputs={port: _fixed_sizes(tensors[ref][0]) for port, ref in zip(names, ports.outputs)},
        dtype=plan.dtype,
    )
    graph = Graph(contract, calls, dict(zip(names, map(inner, ports.outputs))), source=None)
    solution = solve(graph, plan.registry, plan.limits)
    if solution.errors:
        raise HNDLError.of(solution.errors)
    solution.problems = []  # its warnings were given with the whole network
    solution.nodes = tuple(
        replace(found, written=node.written, inferred=node.inferred) for node, found in zip(nodes, solution.nodes)
    )
    solution.graph.blocks.update(_inner_blocks(plan, name, nodes, inputs))
    return BlockPlan(ResolvedPlan.of(solution, plan.registry, plan.limits), ports.returns_tuple)


def _inner_blocks(
    plan: ResolvedPlan, name: str, nodes: Sequence[Node], inputs: Mapping[Ref, str]
) -> dict[str, BlockPorts]:
    def inner(ref: Ref) -> Ref:
        return Ref(None, inputs[ref]) if ref in inputs else ref

    ids = {node.id for node in nodes}
    found = {}
    for other in {group.name for node in nodes for group in _groups_inside(node, name)} & plan._blocks.keys():
        given, outputs, returns_tuple = plan._blocks[other]
        if all(ref in inputs or ref.node in ids for ref in (*given.values(), *outputs)):
            renamed = FrozenDict({key: inner(ref) for key, ref in given.items()})
            found[other] = BlockPorts(renamed, tuple(map(inner, outputs)), returns_tuple)
    return found


def _groups_inside(node: Node | Call, name: str) -> tuple[Group, ...]:
    depth = [group.name for group in node.groups].index(name)
    return node.groups[depth + 1 :]


def _without_the_outside(call: Call, name: str, ids: set[str]) -> Call:
    """The modules are shared and tied already. A plan of the block must only not name nodes that it lacks."""
    options = call.options
    tie = FrozenDict({path: target for path, target in options.tie.items() if target.partition(".")[0] in ids})
    share = options.share if options.share in ids else None
    return replace(call, options=options._replace(tie=tie, share=share), groups=_groups_inside(call, name))


def _ports_by_wiring(plan: ResolvedPlan, nodes: Sequence[Node]) -> BlockPorts:
    """For a scope of the Python front end, and a plan of the first release: the outputs are what the rest reads."""
    ids = {node.id for node in nodes}
    read = {ref for node in plan.nodes if node.id not in ids for ref in node.inputs.values()}
    read.update(port.ref for port in plan.outputs)
    outputs = tuple(ref for node in nodes for port in node.output_shapes if (ref := Ref(node.id, port)) in read)
    return BlockPorts(FrozenDict(), outputs, len(outputs) > 1)


def _named_inputs(name: str, ports: BlockPorts, nodes: Sequence[Node]) -> dict[Ref, str]:
    if len(set(ports.inputs.values())) < len(ports.inputs):
        message = f"{name} cannot run alone: the config passes one tensor for several of {listing(list(ports.inputs))}"
        raise HNDLError(
            "E_BINDING", message, help="send one of them through identity(), so that they can be told apart"
        )
    ids = {node.id for node in nodes}
    inputs: dict[Ref, str] = {}
    read = [*(ref for node in nodes for ref in node.inputs.values()), *ports.outputs]
    wanted = [*((ref, key) for key, ref in ports.inputs.items()), *((ref, str(ref)) for ref in read if ref)]
    for ref, key in wanted:
        if ref not in inputs and ref.node not in ids:
            is_usable = is_name(key) and not key.startswith("_") and key != "self"
            inputs[ref] = _unused(key if is_usable else "x", inputs.values())
    return inputs


def _unused(name: str, taken: Iterable[str]) -> str:
    others = set(taken)
    numbered = (f"{name}{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in others)


def _tensors(plan: ResolvedPlan) -> dict[Ref | None, tuple[SolvedShape, str | None]]:
    tensors = {port.ref: (port.shape, port.dtype) for port in plan.inputs}
    for node in plan.nodes:
        for port, shape in node.output_shapes.items():
            tensors[Ref(node.id, port)] = (shape, node.output_dtypes[port])
    return tensors


def _with_whole_names(shapes: Sequence[SolvedShape]) -> list[tuple[Size, ...]]:
    """A model reads a free axis off an input, so a size such as `H//2` needs a name of its own."""
    names = {size: size for shape in shapes for size in shape if isinstance(size, str) and size.isidentifier()}
    for shape in shapes:
        for axis, size in enumerate(shape):
            if isinstance(size, str) and size not in names:
                letter = axis_letter(len(shape), axis)
                names[size] = _unused(letter if letter.isidentifier() else "N", names.values())
    return [tuple(Dim.named(names[size]) if size in names else size for size in shape) for shape in shapes]


def _fixed_sizes(shape: SolvedShape) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)

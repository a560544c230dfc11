"""From resolved nodes back to operators and to a graph that can be solved again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import HNDLError
from ..graph import Call, Contract, Graph, Site
from ..operator.declaration import Operator
from ..registry import Registry
from ..shapes import parse_size
from ..solver import Node, Port


def operator_of(node: Node, registry: Registry) -> Operator:
    """The operator that a node was resolved with. It is found by identity, so its alias may have changed."""
    operator = registry.get(node.op)
    if operator is None or operator.identity != node.identity:
        operator = next((registry[alias] for alias in registry if registry[alias].identity == node.identity), None)
    if operator is None:
        message = f"the node {node.id} uses the operator {node.identity}, which this registry lacks"
        raise HNDLError("E_OPERATOR", message, node.span, help="pass the registry that holds it as registry=")
    if operator.version != node.version:
        message = f"{node.id} uses version {node.version} of {node.op}, but this is version {operator.version}"
        remedy = "resolve the source again, or install the version that the plan was made with"
        raise HNDLError("E_STATE_VERSION", message, node.span, help=remedy)
    return operator


def sizes_of(shape: Any) -> Any:
    """A public shape with its free sizes as `Dim`s."""
    return shape and tuple(parse_size(size) if isinstance(size, str) else size for size in shape)


def derived(node: Node, operator: Operator) -> list[str]:
    """The inferred arguments that follow from the graph. A checkpoint's revision does not: its source can move."""
    checkpoint = operator.capabilities.checkpoint
    pinned = checkpoint.pinned_args if checkpoint else ()
    return [name for name in node.inferred if name not in pinned]


def call_of(node: Node, operator: Operator, infer_again: bool = False) -> Call:
    left_out = derived(node, operator) if infer_again else ()
    args = {name: value for name, value in node.args.items() if name not in left_out}
    site = Site(node.span, node.span) if node.span else None
    wiring = (dict(node.inputs), tuple(node.output_shapes))
    return Call(
        node.id,
        operator.alias,
        operator,
        {**operator.defaults, **args},
        node.written,
        *wiring,
        node.policy,
        node.options,
        site,
        node.groups,
    )


def graph_of(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    nodes: Sequence[Node],
    dtype: str,
    registry: Registry,
    infer_again: bool = False,
) -> Graph:
    declared = [{port.name: sizes_of(port.declared) for port in side} for side in (inputs, outputs)]
    contract = Contract(declared[0], {port.name: port.dtype for port in inputs}, declared[1], dtype)
    calls = [call_of(node, operator_of(node, registry), infer_again) for node in nodes]
    return Graph(contract, calls, {port.name: port.ref for port in outputs})

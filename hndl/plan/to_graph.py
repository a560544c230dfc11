"""From resolved nodes back to operators and to a graph that can be solved again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import HNDLError
from ..graph import Call, Contract, Graph, Site
from ..operator.checkpoints import CheckpointSupport
from ..operator.declaration import Operator
from ..registry import USER_LAYER, Registry, with_identity
from ..shapes import parse_size
from ..solver import Node, Port
from ..values import FrozenDict


def operator_of(node: Node, registry: Registry) -> Operator:
    """The operator that a node was resolved with. It is found by identity, so its alias may have changed."""
    operator = with_identity(registry, node.identity, node.op)
    if operator is None:
        message = f"the node {node.id} uses the operator {node.identity}, which this registry lacks"
        raise HNDLError("E_OPERATOR", message, node.span, help="pass the registry that holds it as registry=")
    if operator.version != node.version:
        message = f"{node.id} uses version {node.version} of {node.op}, but this is version {operator.version}"
        remedy = "resolve the source again, or install the version that the plan was made with"
        raise HNDLError("E_STATE_VERSION", message, node.span, help=remedy)
    return operator


def checkpoint_support(node: Node, registry: Registry) -> CheckpointSupport | None:
    return operator_of(node, registry).capabilities.checkpoint


def padding_ports(node: Node, registry: Registry) -> tuple[str, ...]:
    """The ports to feed with a padding mask when HNDL makes a node's inputs.

    Operators could not declare these in the first release, which went by the name, so that still counts.
    """
    try:
        declared = operator_of(node, registry).capabilities.mask_ports
    except HNDLError:  # an unpickled plan has lost its custom operators
        declared = ()
    return declared or ("mask",)


def sizes_of(shape: Any) -> Any:
    """A public shape with its free sizes as `Dim`s."""
    return shape and tuple([parse_size(size) if isinstance(size, str) else size for size in shape])


def derived(node: Node, operator: Operator) -> list[str]:
    """The inferred arguments that follow from the graph. A checkpoint's revision does not: its source can move."""
    checkpoint = operator.capabilities.checkpoint
    pinned = checkpoint.pinned_args if checkpoint else ()
    return [name for name in node.inferred if name not in pinned]


def call_of(node: Node, operator: Operator, infer_again: bool = False) -> Call:
    """The call that a node came from. With `infer_again`, it leaves out the arguments that were inferred."""
    left_out = derived(node, operator) if infer_again else ()
    args = {name: value for name, value in node.args.items() if name not in left_out}
    return Call(
        id=node.id,
        alias=operator.alias if node.identity != USER_LAYER else node.op,
        operator=operator,
        args={**operator.defaults, **args},
        written=node.written,
        inputs=FrozenDict(node.inputs),
        outputs=tuple(node.output_shapes),
        policy=node.policy,
        options=node.options,
        site=Site(node.span) if node.span else None,
        groups=node.groups,
    )


def graph_of(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    nodes: Sequence[Node],
    dtype: str,
    registry: Registry,
    infer_again: bool = False,
) -> Graph:
    contract = Contract(
        inputs={port.name: sizes_of(port.declared) for port in inputs},
        input_dtypes={port.name: port.dtype for port in inputs},
        outputs={port.name: sizes_of(port.declared) for port in outputs},
        dtype=dtype,
    )
    calls = [call_of(node, operator_of(node, registry), infer_again) for node in nodes]
    return Graph(contract, calls, {port.name: port.ref for port in outputs})

"""Write a plan as JSON. docs/plans.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ..graph import BlockPorts
from ..solver import Node, Port
from .digest import checksum, options_data
from .network import Network

FORMAT = "hndl.plan"
FORMAT_VERSION = 1


def write_plan(plan: Network, digest: str, blocks: Mapping[str, BlockPorts]) -> str:
    lines: dict[str, int] = {}
    nodes = [_node(node, lines) for node in plan.nodes]
    data: dict[str, object] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "semantic_digest": digest,
        "dtype": plan.dtype,
        "inputs": list(map(_port, plan.inputs)),
        "outputs": list(map(_port, plan.outputs)),
        "conditions": list(plan.conditions),
        "nodes": nodes,
        "lines": list(lines),
        "source": plan.source,
    }
    if blocks:
        data["blocks"] = [[name, list(ports.inputs.items()), *ports[1:]] for name, ports in blocks.items()]
    data["checksum"] = checksum(data)
    fields = [f'  "{key}": {_one_item_a_line(value)}' for key, value in data.items()]
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _port(port: Port) -> dict[str, object]:
    return {"name": port.name, "from": port.ref, "shape": port.shape, "dtype": port.dtype, "declared": port.declared}


def _node(node: Node, lines: dict[str, int]) -> dict[str, object]:
    """`lines` numbers the source's lines as they are met, so that each is stored once."""
    span = None
    if node.span:
        span = [*node.span[:4], lines.setdefault(node.span.text, len(lines))]
    return {
        "id": node.id,
        "op": node.op,
        "identity": node.identity,
        "version": node.version,
        "args": node.args,
        "inputs": node.inputs,
        "output_shapes": node.output_shapes,
        "output_dtypes": node.output_dtypes,
        "options": options_data(node.options),
        "policy": node.policy,
        "written": node.written,
        "inferred": node.inferred,
        "groups": node.groups,
        "span": span,
    }


def _one_item_a_line(value: object) -> str:
    """So that saved plans compare well under version control."""
    if not isinstance(value, list) or not value:
        return json.dumps(value)
    return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

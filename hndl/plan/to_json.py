"""Write a plan as JSON. docs/plans.md describes the format."""

from __future__ import annotations

import json
from typing import Any

from ..solver import Node, Port
from .digest import checksum, options_data
from .network import Network

FORMAT = "hndl.plan"
FORMAT_VERSION = 1


def write_plan(plan: Network, digest: str) -> str:
    lines: dict[str, int] = {}

    def port(port: Port) -> dict[str, Any]:
        return {
            "name": port.name,
            "from": port.ref,
            "shape": port.shape,
            "dtype": port.dtype,
            "declared": port.declared,
        }

    def node(node: Node) -> dict[str, Any]:
        return {
            "id": node.id, "op": node.op, "identity": node.identity, "version": node.version, "args": node.args,
            "inputs": node.inputs, "output_shapes": node.output_shapes, "output_dtypes": node.output_dtypes,
            "options": options_data(node.options), "policy": node.policy, "written": node.written,
            "inferred": node.inferred, "groups": node.groups,
            "span": node.span and [*node.span[:4], lines.setdefault(node.span.text, len(lines))],
        }  # fmt: skip

    data: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "semantic_digest": digest,
        "dtype": plan.dtype,
        "inputs": [port(item) for item in plan.inputs],
        "outputs": [port(item) for item in plan.outputs],
        "conditions": list(plan.conditions),
        "nodes": [node(item) for item in plan.nodes],
        "lines": list(lines),
        "source": plan.source,
    }
    data["checksum"] = checksum(data)

    def field(value: Any) -> str:
        """One node to a line, so that saved plans compare well under version control."""
        if not isinstance(value, list) or not value:
            return json.dumps(value)
        return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {field(value)}' for key, value in data.items()) + "\n}\n"

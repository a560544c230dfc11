"""Hashes of plans. What goes into them is part of the saved format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from ..graph import NO_OPTIONS, Options
from ..registry import Registry
from ..solver import Node, Port
from ..values import Initializer
from .to_graph import operator_of


def checksum(data: object) -> str:
    """The hash of JSON data, whatever its spacing and key order."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def options_data(options: Options) -> dict[str, object]:
    """The options that are set, as JSON data."""
    if options == NO_OPTIONS:
        return {}
    init = {
        path: {"scheme": value.scheme, **value.keywords} if isinstance(value, Initializer) else value
        for path, value in options.init.items()
    }
    data = {"trainable": options.trainable, "init": init, "tie": options.tie, "share": options.share}
    return {name: value for name, value in data.items() if value not in (None, {})}


def semantic_digest(
    inputs: Sequence[Port], outputs: Sequence[Port], nodes: Sequence[Node], dtype: str, registry: Registry
) -> str:
    def meaning(node: Node) -> list[object]:
        # Leaving defaults out lets an operator gain an argument without changing the digest of any older plan.
        defaults = operator_of(node, registry).defaults
        args = {name: value for name, value in node.args.items() if name not in defaults or value != defaults[name]}
        wiring = [node.inputs, node.output_shapes, node.output_dtypes]
        return [node.id, node.identity, node.version, args, *wiring, options_data(node.options)]

    ports = [[[port.name, port.ref, port.shape, port.dtype] for port in side] for side in (inputs, outputs)]
    return checksum([dtype, *ports, [meaning(node) for node in nodes]])

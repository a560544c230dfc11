"""Warn where one end of a sequence is taken from a layer that reads it in both directions.

At the last token the backward half has only just started, and at the first the forward half has. The operators are
known by their arguments: `bidirectional=True`, and a `mode` of "first" or "last".
"""

from __future__ import annotations

from collections.abc import Iterable

from ..operator.view import Advice
from .facts import NodeState

_STARTING_HALF = {"last": "backward", "first": "forward"}


def warn_of_directions(nodes: Iterable[NodeState]) -> None:
    for node in nodes:
        end = node.args["mode"]
        if end not in _STARTING_HALF or node.failed or not _has_standard_names(node):
            continue
        source = _producer(node)
        while source and _keeps_tokens_apart(source):
            source = _producer(source)
        if source and _has_standard_names(source) and source.args["bidirectional"] is True:
            _warn(node, end, source)


def _has_standard_names(node: NodeState) -> bool:
    return bool(node.call.operator and node.call.operator.capabilities.standard_names)


def _producer(node: NodeState) -> NodeState | None:
    """The node whose first result this one reads. A later result, such as a final state, holds no tokens."""
    source = node.first_input.producer if node.call.inputs else None
    return source if source and source.port_of(node.first_input) == source.call.outputs[0] else None


def _keeps_tokens_apart(node: NodeState) -> bool:
    """A layer whose pattern has `...` where the tokens are, as `linear` and `dropout` have, treats each alone."""
    if not node.call.operator or len(node.call.inputs) != 1:
        return False
    pattern = node.call.operator.pattern
    return all(port.tail is not None and len(port.head) == 1 for port in (pattern.inputs[0], *pattern.outputs))


def _warn(node: NodeState, end: str, source: NodeState) -> None:
    pool = node.call.alias
    half = _STARTING_HALF[end]
    mask = _mask_arguments(node)
    message = f"at the {end} token, the {half} half of the bidirectional {source} has read only one token"
    remedy = (
        f"for the final state of both directions, follow {source.call.alias} with: ahead, back = chunk(2, dim=2); "
        f'concat({pool}(ahead, "last"{mask}), {pool}(back, "first"{mask})); or pool with "mean" or "max"'
    )
    node.warnings["E_CONSTRAINT", message] = (Advice(remedy),)


def _mask_arguments(node: NodeState) -> str:
    assert node.call.operator
    ports = node.call.operator.capabilities.mask_ports
    return "".join(f", {port}={port}" for port in ports if port in node.call.inputs)

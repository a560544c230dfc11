"""Networks repeat their layers, and an edit leaves most as they were. A node like an earlier one repeats its facts.

A precedent covers the plain case only: a built-in operator's first visit, with nothing known of its outputs,
which adds facts and does nothing else. The key holds all that such a visit can read.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..shapes import Dim
from .facts import DTYPE, Fact, NodeState
from .store import Store

MOST_AT_ONCE = 512
"""A network with more different nodes than this gains little from recording the rest."""
_MOST = 2048
_MOST_PORTS = 16

Place = tuple[str | None, Any]
"""A port and the key of one of its facts, or `None` and an argument's name."""


@dataclass(slots=True)
class Precedent:
    writes: list[tuple[Place, Any, list[Place], str, str]]
    complete: bool
    """Whether the visit left nothing to learn about the node's ports."""
    finished: Any = None
    """What the node's result has in common with those of all its likes."""

    def repeat(self, node: NodeState, store: Store) -> None:
        """The values passed the store's checks when they were first written."""
        ports = node.ports
        for (port, key), value, places, rule, role in self.writes:
            causes: Any = tuple([ports[at].facts[name] if at else node.argument(name) for at, name in places])
            holder = ports[port] if port else node
            holder.facts[key] = fact = Fact(holder, key, value, "derived", node, causes, rule, role)
            store.log.append(fact)
            if not port:
                node.args[key] = value


known: dict[Any, Precedent] = {}


def situation(node: NodeState, store: Store) -> Any:
    """All that decides a visit, or `None` if it is not the plain case."""
    call, ports = node.call, node.ports
    operator = call.operator
    if not operator or not operator.builtin or operator.traced or node.facts or node.settled:
        return None
    if len(ports) > _MOST_PORTS or len(set(ports.values())) < len(ports):
        return None
    if any(ports[port].facts or ports[port].bounds for port in call.outputs):
        return None
    inputs = []
    for port in call.inputs:
        if (tensor := ports[port]).bounds:
            return None
        for key, fact in tensor.facts.items():
            value, origin = fact.value, fact.origin
            inputs.append((port, key, value.terms if type(value) is Dim else value, origin.kind, origin.role))
    # As text, because 0.0 equals -0.0 and 1 equals True.
    written = (repr(call.args), call.written, call.by_position, call.policy)
    return operator, store.dtype, store.limits.max_dimension, written, tuple(inputs)


def record(key: Any, node: NodeState, store: Store) -> Precedent:
    """Keep the writes of the visit that has just ended."""
    names: dict[Any, str | None] = {node: None, **{tensor: port for port, tensor in node.ports.items()}}
    writes = [
        ((names[f.holder], f.key), f.value, [(names[cause.holder], cause.key) for cause in f.causes], f.rule, f.role)
        for f in store.log
    ]
    if len(known) >= _MOST:
        known.clear()
    complete = all(tensor.complete and DTYPE in tensor.facts for tensor in node.ports.values())
    known[key] = precedent = Precedent(writes, complete)
    return precedent

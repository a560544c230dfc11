"""Memoize visits. Networks repeat their layers, and an edit leaves most of them as they were.

Only the simple case is cached: the first visit of a pure operator, with nothing known of its outputs, which adds facts
and does nothing else. The key holds all that such a visit can read.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from ..graph import Call
from ..shapes import Dim
from .facts import DTYPE, Fact, Key, NodeState, Tensor, Value
from .findings import Findings
from .store import Store

MOST_PER_NETWORK = 512
"""A network with more different nodes than this gains little from caching the rest."""
_MOST_ENTRIES = 2048
_MOST_PORTS = 16

_Place = tuple[str, Key]
"""A port and the key of one of its facts. An argument has the empty port."""


class _Write(NamedTuple):
    port: str
    key: Key
    value: Value
    causes: tuple[_Place, ...]
    rule: str
    role: str


@dataclass(slots=True)
class CachedVisit:
    writes: list[_Write]
    touched: dict[str, str]
    """The ports that gained facts, each with its tensor's `memo_key` afterwards."""
    complete: bool
    """Whether the visit left nothing to learn about the node's ports."""
    findings: Findings | None = None
    """The part of the result that all nodes with this key share, once one of them has been finished."""

    def replay(self, node: NodeState) -> list[Tensor]:
        """Write the same facts for another node, and return the tensors that gained some. They need no checking."""
        ports = node.ports
        for port, key, value, places, rule, role in self.writes:
            causes: tuple[Fact, ...] = ()
            for cause_port, cause_key in places:
                cause = ports[cause_port].facts[cause_key] if cause_port else node.argument(str(cause_key))
                assert cause
                causes += (cause,)
            holder = ports[port] if port else node
            holder.facts[key] = Fact(holder, key, value, "derived", node, causes, rule, role)
            if not port:
                node.args[str(key)] = value
        touched = []
        for port, memo_key in self.touched.items():
            tensor = ports[port]
            tensor.memo_key = memo_key
            touched.append(tensor)
        return touched


cache: dict[Hashable, CachedVisit] = {}


def key_of(node: NodeState, store: Store) -> Hashable | None:
    """All that decides a visit, or `None` if it is not the simple case."""
    call = node.call
    ports = node.ports
    operator = call.operator
    if operator is None or not operator.capabilities.pure or operator.traced or node.facts or node.settled:
        return None
    if node.shared:
        return None
    reads_a_tensor_twice = len(call.inputs) > 1 and len(set(ports.values())) < len(ports)
    if reads_a_tensor_twice or len(ports) > _MOST_PORTS:
        return None
    for port in call.outputs:
        if ports[port].facts or ports[port].bounds:
            return None

    key = [
        operator,
        store.dtype,
        store.limits.max_dimension,
        _arguments_as_text(call, store),
        call.written,
        call.by_position,
        call.policy,
        call.options.trainable,
    ]
    for port in call.inputs:
        tensor = ports[port]
        if tensor.bounds:
            return None
        key += (port, tensor.memo_key or _describe(tensor))
    return tuple(key)


def _arguments_as_text(call: Call, store: Store) -> str:
    """The arguments are compared as text, because 0.0 equals -0.0 and 1 equals True. Equal calls share their `args`."""
    text = store.argument_texts.get(id(call.args))
    if text is None:
        text = store.argument_texts[id(call.args)] = repr(call.args)
    return text


def _describe(tensor: Tensor) -> str:
    """All that a relation can see of a tensor, as text. A string remembers its hash, which keeps lookups quick."""
    facts = []
    for key, fact in tensor.facts.items():
        value = fact.value.terms if type(fact.value) is Dim else fact.value
        facts.append((key, value, fact.origin.kind, fact.origin.role))
    tensor.memo_key = repr(facts)
    return tensor.memo_key


def record(key: Hashable, node: NodeState, store: Store) -> CachedVisit:
    """Cache the writes of the visit that has just ended."""
    port_of: dict[Tensor | NodeState, str] = {tensor: port for port, tensor in node.ports.items()}
    port_of[node] = ""
    writes = []
    for fact in store.log:
        causes = tuple([(port_of[cause.holder], cause.key) for cause in fact.causes])
        writes.append(_Write(port_of[fact.holder], fact.key, fact.value, causes, fact.rule, fact.role))
    touched = {port: _describe(node.ports[port]) for port in dict.fromkeys(write.port for write in writes) if port}
    complete = all(tensor.complete and DTYPE in tensor.facts for tensor in node.ports.values())

    if len(cache) >= _MOST_ENTRIES:
        cache.clear()
    visit = cache[key] = CachedVisit(writes, touched, complete)
    return visit

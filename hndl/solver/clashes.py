"""Find every axis that clashes at a node or an output. Solving stops at the first, but a reader needs them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from .facts import Fact, Mismatch, NodeState, Tensor
from .matching import apply
from .node_view import View
from .store import Store


class _Lenient(Store):
    """Notes a mismatch and goes on. It has conditions of its own, so nothing that it learns outlasts `roll_back`."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.registry, store.limits, store.dtype)
        self.mismatches: list[Mismatch] = []

    def write(self, fact: Fact) -> None:
        try:
            super().write(fact)
        except Mismatch as mismatch:
            self.mismatches.append(mismatch)


def at_node(node: NodeState, first: Mismatch, store: Store) -> list[Mismatch]:
    """`first`, and the node's other clashes if that one is between sizes."""
    if not _is_of_sizes(first) or (node.call.operator and node.call.operator.traced):
        return [first]
    lenient = _Lenient(store)
    with contextlib.suppress(Exception):  # a relation may give up on shapes that it has already refused
        apply(View(node, lenient))
    lenient.roll_back()
    return _distinct(first, lenient.mismatches)


def among(facts: Iterable[Fact], first: Mismatch, store: Store) -> list[Mismatch]:
    """`first`, and the other clashes that writing these facts would bring."""
    if not _is_of_sizes(first):
        return [first]
    lenient = _Lenient(store)
    for fact in facts:
        lenient.write(fact)
    lenient.roll_back()
    return _distinct(first, lenient.mismatches)


def _is_of_sizes(mismatch: Mismatch) -> bool:
    return isinstance(mismatch.old.holder, Tensor) and isinstance(mismatch.old.key, int)


def _distinct(first: Mismatch, others: Iterable[Mismatch]) -> list[Mismatch]:
    found = {(first.old.holder, first.old.key): first}
    for other in filter(_is_of_sizes, others):
        found.setdefault((other.old.holder, other.old.key), other)
    return list(found.values())

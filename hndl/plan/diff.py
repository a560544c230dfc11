"""Compare two plans by aligning their nodes, whose automatic ids shift with every insertion."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..graph import Ref
from ..shapes import format_shape
from ..solver import Node
from ..solver.results import Network
from ..values import literal


@dataclass(frozen=True)
class Change:
    """One difference. `old` and `new` are nodes; both are `None` for a change to the inputs, outputs or dtype."""

    kind: Literal["added", "removed", "changed"]
    old: Node | None
    new: Node | None
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        node, sign = self.new or self.old, {"added": "+", "removed": "-", "changed": "~"}[self.kind]
        if node is None:
            return f"{sign} {'; '.join(self.details)}"
        written = ", ".join(f"{name}={literal(node.args[name])}" for name in node.written if name in node.args)
        what = f"{node.op}: {'; '.join(self.details)}" if self.details else f"{node.op}({written})"
        return f"{sign} {node.id} {what}" + (f"  (line {node.line})" if node.line else "")


class PlanDiff(tuple[Change, ...]):
    """The changes from one plan to another; empty when the plans are equal."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "no changes"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def align(old: Network, new: Network) -> dict[str, str]:
    """Map the ids of `old` to those of the nodes of `new` that stand for the same layer."""
    named = {node.id: node for index, node in enumerate(new.nodes) if _is_named(node, index)}
    pairs = {node.id: node.id for node in old.nodes if node.id in named and named[node.id].identity == node.identity}
    places = _places(old) | _places(new)
    keys: list[Callable[[Node], Hashable]] = [
        # The norm after a loop looks just like the one that opens a new pass; only where it stands tells them apart.
        lambda node: (node.identity, tuple(node.args.items()), node.options, places[id(node)]),
        lambda node: (node.identity, tuple(node.args.items()), node.options, len(node.groups)),
        lambda node: (node.identity, tuple(node.args.items()), node.options),
        lambda node: (node.identity, tuple(item for item in node.args.items() if item[0] not in node.inferred)),
        lambda node: node.identity,
    ]
    if not all(any(node.groups for node in side.nodes) for side in (old, new)):
        del keys[:2]
    rest = [[node for node in side.nodes if node.id not in pairs] for side in (old, new)]
    return pairs | dict(_match(rest[0], rest[1], keys))


def _places(network: Network) -> dict[int, int]:
    """For each node, by `id`, a hash of what the pass or block call that it stands in consists of."""
    members: dict[Hashable, list[Node]] = {}
    for node in network.nodes:
        members.setdefault(node.groups, []).append(node)
    places: dict[int, int] = {}
    for groups, nodes in members.items():
        places |= dict.fromkeys(map(id, nodes), hash(tuple(node.identity for node in nodes)) if groups else 0)
    return places


def _is_named(node: Node, index: int) -> bool:
    return node.id.rpartition("_")[2] != f"n{index}"


def _match(
    old: Sequence[Node], new: Sequence[Node], keys: list[Callable[[Node], Hashable]]
) -> Iterator[tuple[str, str]]:
    """Pair nodes that agree on the first key, then what lies between those by the looser ones."""
    if not keys or not old or not new:
        return
    a, b = [keys[0](node) for node in old], [keys[0](node) for node in new]
    # Trimming the common ends keeps difflib, which is quadratic on repetitive input, to the part that changed.
    shorter = min(len(a), len(b))
    head = next((i for i in range(shorter) if a[i] != b[i]), shorter)
    tail = next((i for i in range(shorter - head) if a[-1 - i] != b[-1 - i]), shorter - head)
    yield from ((old[i].id, new[i].id) for i in (*range(head), *range(-tail, 0)))
    matcher = difflib.SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=shorter > 2000)
    for tag, i, j, k, m in matcher.get_opcodes():
        left, right = old[head + i : head + j], new[head + k : head + m]
        yield from ((x.id, y.id) for x, y in zip(left, right)) if tag == "equal" else _match(left, right, keys[1:])


def diff(old: Network, new: Network, same: bool) -> PlanDiff:
    if same:
        return PlanDiff()
    comparison = _Comparison(old, new)
    return PlanDiff(list(comparison.changes(consequences=False)) or comparison.changes(consequences=True))


class _Comparison:
    def __init__(self, old: Network, new: Network) -> None:
        self.old, self.new, self.forward = old, new, align(old, new)
        self.backward = {after: before for before, after in self.forward.items()}
        self.olds, self.news = ({node.id: node for node in side.nodes} for side in (old, new))
        self.named = {node.id for side in (old, new) for i, node in enumerate(side.nodes) if _is_named(node, i)}

    def changes(self, consequences: bool) -> Iterator[Change]:
        if details := tuple(self._contract(consequences)):
            yield Change("changed", None, None, details)
        yield from (Change("removed", node, None) for node in self.old.nodes if node.id not in self.forward)
        for node in self.new.nodes:
            if node.id not in self.backward:
                yield Change("added", None, node)
            elif details := tuple(self._node(before := self.olds[self.backward[node.id]], node, consequences)):
                yield Change("changed", before, node, details)

    def _rewired(self, before: Ref | None, after: Ref | None) -> bool:
        """Whether a tensor comes from elsewhere now, looking through nodes that were added or removed."""
        while before and before.node and before.node not in self.forward:
            before = next(iter(self.olds[before.node].inputs.values()))
        while after and after.node and after.node not in self.backward:
            after = next(iter(self.news[after.node].inputs.values()))
        return (before and before._replace(node=before.node and self.forward[before.node])) != after

    def _node(self, old: Node, new: Node, consequences: bool) -> Iterator[str]:
        if old.id != new.id and (consequences or {old.id, new.id} & self.named):
            yield f"was called {old.id}"
        for name, value in new.args.items():
            follows = name in old.inferred and name in new.inferred and not isinstance(value, str)
            if old.args.get(name) != value and name != "input_count" and (consequences or not follows):
                yield f"{name} {literal(old.args.get(name))} → {literal(value)}"
        for name, before, after in zip(old.options._fields, old.options, new.options):
            if before != after:
                yield f"{name} {literal(before)} → {literal(after)}"
        if old.version != new.version:
            yield f"version {old.version} → {new.version}"
        for port in {**old.inputs, **new.inputs}:
            if self._rewired(old.inputs.get(port), new.inputs.get(port)):
                yield f"{port} from {old.inputs.get(port) or 'nothing'} → {new.inputs.get(port) or 'nothing'}"
        for port, shape in new.output_shapes.items():
            if consequences and old.output_shapes.get(port) != shape:
                yield f"{port} {format_shape(old.output_shapes.get(port))} → {format_shape(shape)}"

    def _contract(self, consequences: bool) -> Iterator[str]:
        old, new = self.old, self.new
        if old.dtype != new.dtype:
            yield f"dtype {old.dtype} → {new.dtype}"
        for side, olds, news in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
            if (names := [[port.name for port in ports] for ports in (olds, news)])[0] != names[1]:
                yield f"{side}s {', '.join(names[0])} → {', '.join(names[1])}"
            for before, after in ((a, b) for a in olds for b in news if a.name == b.name):
                if before.shape != after.shape and (consequences or before.declared != after.declared):
                    yield f"{side} {after.name} {format_shape(before.shape)} → {format_shape(after.shape)}"
                if (
                    side == "input"
                    and before.dtype != after.dtype
                    and (before.dtype, after.dtype) != (old.dtype, new.dtype)
                ):
                    yield f"input {after.name} {before.dtype} → {after.dtype}"
                if side == "output" and self._rewired(before.ref, after.ref):
                    yield f"output {after.name} from {before.ref} → {after.ref}"

"""List the differences between two plans whose nodes have been aligned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..graph import Ref
from ..shapes import format_shape
from ..solver import Node, Port
from ..values import literal
from .network import Network
from .traits import is_named


@dataclass(frozen=True)
class Change:
    """One difference. `old` and `new` are nodes; both are `None` for a change to the inputs, outputs or dtype."""

    kind: Literal["added", "removed", "changed"]
    old: Node | None
    new: Node | None
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        node = self.new or self.old
        sign = {"added": "+", "removed": "-", "changed": "~"}[self.kind]
        if node is None:
            return f"{sign} {'; '.join(self.details)}"
        written = ", ".join(f"{name}={literal(node.args[name])}" for name in node.written if name in node.args)
        what = f"{node.op}: {'; '.join(self.details)}" if self.details else f"{node.op}({written})"
        place = f"  (line {node.line})" if node.line else ""
        return f"{sign} {node.id} {what}{place}"


class PlanDiff(tuple[Change, ...]):
    """The changes from one plan to another; empty when the plans are equal."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "no changes"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def diff(old: Network, new: Network, pairs: Mapping[str, str]) -> PlanDiff:
    """`pairs` maps the ids of `old` to those of the same layers in `new`."""
    comparison = _Comparison(old, new, pairs)
    # What merely follows from an edit, such as an inferred width, is listed only if no edit is found.
    edits = list(comparison.changes(consequences=False))
    return PlanDiff(edits or comparison.changes(consequences=True))


class _Comparison:
    def __init__(self, old: Network, new: Network, pairs: Mapping[str, str]) -> None:
        self.old = old
        self.new = new
        self.forward = pairs
        self.backward = {after: before for before, after in self.forward.items()}
        self.olds = {node.id: node for node in old.nodes}
        self.news = {node.id: node for node in new.nodes}
        self.named = {node.id for side in (old, new) for i, node in enumerate(side.nodes) if is_named(node, i)}

    def changes(self, consequences: bool) -> Iterator[Change]:
        if details := tuple(self._contract(consequences)):
            yield Change("changed", None, None, details)
        yield from (Change("removed", node, None) for node in self.old.nodes if node.id not in self.forward)
        for node in self.new.nodes:
            if node.id not in self.backward:
                yield Change("added", None, node)
                continue
            before = self.olds[self.backward[node.id]]
            if details := tuple(self._node(before, node, consequences)):
                yield Change("changed", before, node, details)

    def _rewired(self, before: Ref | None, after: Ref | None) -> bool:
        """Whether a tensor comes from elsewhere now, looking through nodes that were added or removed."""
        while before and before.node and before.node not in self.forward:
            before = next(iter(self.olds[before.node].inputs.values()))
        while after and after.node and after.node not in self.backward:
            after = next(iter(self.news[after.node].inputs.values()))
        if before and before.node:
            before = before._replace(node=self.forward[before.node])
        return before != after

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
        if self.old.dtype != self.new.dtype:
            yield f"dtype {self.old.dtype} → {self.new.dtype}"
        yield from self._ports("input", self.old.inputs, self.new.inputs, consequences)
        yield from self._ports("output", self.old.outputs, self.new.outputs, consequences)

    def _ports(self, side: str, olds: Sequence[Port], news: Sequence[Port], consequences: bool) -> Iterator[str]:
        old_ports = {port.name: port for port in olds}
        new_ports = {port.name: port for port in news}
        if list(old_ports) != list(new_ports):
            yield f"{side}s {', '.join(old_ports)} → {', '.join(new_ports)}"
        for name, before in old_ports.items():
            if name not in new_ports:
                continue
            after = new_ports[name]
            if before.shape != after.shape and (consequences or before.declared != after.declared):
                yield f"{side} {name} {format_shape(before.shape)} → {format_shape(after.shape)}"
            follows_network = (before.dtype, after.dtype) == (self.old.dtype, self.new.dtype)
            if side == "input" and before.dtype != after.dtype and not follows_network:
                yield f"input {name} {before.dtype} → {after.dtype}"
            if side == "output" and self._rewired(before.ref, after.ref):
                yield f"output {name} from {before.ref} → {after.ref}"

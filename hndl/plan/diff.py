"""List the differences between two plans whose nodes have been aligned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..graph import Ref
from ..shapes import format_shape
from ..solver import Node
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


def diff(old: Network, new: Network, pairs: Mapping[str, str]) -> PlanDiff:
    """`pairs` maps the ids of `old` to those of the same layers in `new`."""
    comparison = _Comparison(old, new, pairs)
    return PlanDiff(list(comparison.changes(consequences=False)) or comparison.changes(consequences=True))


class _Comparison:
    def __init__(self, old: Network, new: Network, pairs: Mapping[str, str]) -> None:
        self.old = old
        self.new = new
        self.forward = pairs
        self.backward = {after: before for before, after in self.forward.items()}
        self.olds, self.news = ({node.id: node for node in side.nodes} for side in (old, new))
        self.named = {node.id for side in (old, new) for i, node in enumerate(side.nodes) if is_named(node, i)}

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

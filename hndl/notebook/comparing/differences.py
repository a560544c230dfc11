"""The layers in which two networks differ, as lines that start with `+`, `-` or `~`."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from ...description import NodeInfo
from ...shapes import format_shape
from .contenders import Contender


def differences(old: Contender, new: Contender) -> list[str]:
    if old.plan and new.plan:
        return [str(change).partition("  (line ")[0] for change in old.plan.diff(new.plan)]
    # A config and a module have other names for one layer and its arguments, so what a layer holds must say it.
    key = _by_effect if old.plan or new.plan else _by_call
    inputs = [", ".join(format_shape(port.shape) for port in each.description.inputs) for each in (old, new)]
    changes = [f"~ input {inputs[0]} → {inputs[1]}"] if inputs[0] != inputs[1] else []
    return [*changes, *_changes(old.description.nodes, new.description.nodes, key)]


def _arguments(node: NodeInfo) -> dict[str, str]:
    return {each.name: each.value for each in node.arguments if each.origin != "default"}


def _by_call(node: NodeInfo) -> Hashable:
    return node.op, tuple(_arguments(node).items())


def _by_effect(node: NodeInfo) -> Hashable:
    shapes = tuple(tensor.shape and tensor.shape[1:] for tensor in node.outputs)
    kind = node.op.lower().replace("_", "") if node.category == "activation" else ""
    return kind, node.cost.parameters, shapes


def _changes(olds: Sequence[NodeInfo], news: Sequence[NodeInfo], key: Callable[[NodeInfo], Hashable]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(None, list(map(key, olds)), list(map(key, news)), autojunk=False)
    blocks = matcher.get_matching_blocks()
    same = {olds[old + step].id: news[new + step].id for old, new, length in blocks for step in range(length)}
    for kind, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if kind == "equal":
            for old, new in zip(olds[old_start:old_stop], news[new_start:new_stop]):
                yield from _rewiring(old, new, same)
            continue
        added = list(news[new_start:new_stop])
        for old in olds[old_start:old_stop]:
            match = next((position for position, new in enumerate(added) if _is_of_a_kind(old, new)), None)
            if match is None:
                yield f"- {_call(old)}"
                continue
            yield from (f"+ {_call(new)}" for new in added[:match])
            yield f"~ {added[match].id} {added[match].op}: {_details(old, added[match])}"
            del added[: match + 1]
        yield from (f"+ {_call(new)}" for new in added)


def _rewiring(old: NodeInfo, new: NodeInfo, same: Mapping[str, str]) -> Iterator[str]:
    """`same` maps the ids of unchanged nodes. A tensor from any other node is accounted for by that node's change."""
    before = [ref.node for ref in old.inputs.values() if ref]
    after = [ref.node for ref in new.inputs.values() if ref]
    if any(node and node not in same for node in before) or any(node and node not in same.values() for node in after):
        return
    if {node and same[node] for node in before} != set(after):
        sources = (", ".join(node or "the input" for node in nodes) for nodes in (before, after))
        yield f"~ {new.id} {new.op}: from {' → '.join(sources)}"


def _is_of_a_kind(old: NodeInfo, new: NodeInfo) -> bool:
    """`conv` and `Conv2d` are, as are `batch_norm` and `BatchNorm2d`."""
    first, second = (node.op.lower().replace("_", "").removesuffix("2d") for node in (old, new))
    return first == second


def _call(node: NodeInfo) -> str:
    arguments = ", ".join(f"{name}={value}" for name, value in _arguments(node).items())
    return f"{node.id} {node.op}({arguments})"


def _details(old: NodeInfo, new: NodeInfo) -> str:
    before = _arguments(old)
    after = _arguments(new)
    names = before | after if old.op == new.op else [name for name in after if name in before]
    changed = [name for name in names if before.get(name) != after.get(name)]
    if changed:
        return "; ".join(f"{name} {before.get(name, 'default')} → {after.get(name, 'default')}" for name in changed)
    if old.cost.parameters != new.cost.parameters:
        return f"parameters {old.cost.parameters} → {new.cost.parameters}"
    return " → ".join(", ".join(format_shape(tensor.shape) for tensor in node.outputs) for node in (old, new))

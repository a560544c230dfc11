"""Find the weights that several nodes use, and give the boxes that have them in common one mark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...description import NodeInfo

_MARKS = "†‡§¶"


def shared_weights(nodes: Sequence[NodeInfo]) -> dict[str, frozenset[str]]:
    """For each node that has a parameter in common with another: the names that those go by at their owners."""
    ties = {f"{node.id}.{each.path}": each.tied_to for node in nodes for each in node.parameters if each.tied_to}
    targets = set(ties.values())

    def at_owner(name: str) -> str:
        seen = set()
        while name in ties and name not in seen:
            seen.add(name)
            name = ties[name]
        return name

    users: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        # In a trace, a function's parameter goes by the module around the call.
        scope = node.id.rpartition(".")[0]
        for parameter in node.parameters:
            names = (f"{node.id}.{parameter.path}", f"{scope}.{parameter.path}".lstrip("."))
            name = parameter.tied_to or next((name for name in names if name in targets), "")
            if name:
                users[at_owner(name)].add(node.id)

    shared: dict[str, frozenset[str]] = defaultdict(frozenset)
    for name, node_ids in users.items():
        if len(node_ids) > 1:
            for node_id in node_ids:
                shared[node_id] |= {name}
    for node in nodes:
        if node.inside:
            for inner, names_inside in shared_weights(node.inside.nodes).items():
                shared[f"{node.id}.{inner}"] = frozenset(f"{node.id}/{name}" for name in names_inside)
    return dict(shared)


def marks_for(boxes: Sequence[Iterable[NodeInfo]], shared: Mapping[str, frozenset[str]]) -> list[list[str]]:
    """The marks of each box, given its nodes. Weights that are in the very same boxes get one mark between them."""
    holders: dict[str, set[int]] = defaultdict(set)
    for index, nodes in enumerate(boxes):
        for node in nodes:
            for name in shared.get(node.id, ()):
                holders[name].add(index)
    groups = sorted({tuple(sorted(indices)) for indices in holders.values() if len(indices) > 1})
    marks: list[list[str]] = [[] for _ in boxes]
    for number, indices in enumerate(groups):
        for index in indices:
            marks[index].append(_MARKS[number] if len(groups) <= len(_MARKS) else f"†{number + 1}")
    return marks

"""A diagram in Graphviz's language."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .colours import COLOURS
from .diagram import FONT_SIZE, Box, Diagram, Frame

if TYPE_CHECKING:
    import graphviz

# How hard Graphviz tries to keep an arrow upright. Each frame around it pulls sideways with 128.
_SPINE_WEIGHT = 3000
_BRANCH_WEIGHT = 300


def write_dot(diagram: Diagram) -> graphviz.Digraph:
    import graphviz  # slow to import, and a table of text does not need it

    small_font = {"fontname": "Courier", "fontsize": "11"}
    graph = graphviz.Digraph(
        "network",
        graph_attr={"ranksep": "0.17", "nodesep": "0.3", "bgcolor": "white", **small_font},
        node_attr={"shape": "box", "fixedsize": "true", "height": "0.31", **small_font, "fontsize": str(FONT_SIZE)},
        edge_attr={"arrowsize": "0.5", "color": "#6b7280", **small_font},
    )

    def add(parent: graphviz.Digraph, members: Sequence[Box | Frame]) -> None:
        for member in members:
            if isinstance(member, Box):
                parent.node(member.key, graphviz.escape(member.label), **_box_attributes(member))
                continue
            with parent.subgraph(name=f"cluster_{member.key}") as cluster:
                title = graphviz.escape(member.title)
                cluster.attr(label=title, labeljust="r", style="rounded,dashed", color=COLOURS["grey"])
                add(cluster, member.members)

    add(graph, diagram.members)
    for index, (arrow, weight) in enumerate(zip(diagram.arrows, _weights(diagram))):
        label = graphviz.escape(f" {arrow.label}") if arrow.label else None
        graph.edge(arrow.source, arrow.target, label, id=f"e{index}", weight=str(weight))
    return graph


def _box_attributes(box: Box) -> dict[str, str]:
    colour = COLOURS[box.colour]
    style = "rounded,filled,dashed" if box.state in ("frozen", "open") else "rounded,filled"
    inches = box.width / 72
    shape = {"shape": "ellipse"} if box.kind == "joint" else {}
    return {"width": f"{inches:.2f}", "style": style, "color": colour, "fillcolor": f"{colour}26", **shape}


def _spine(diagram: Diagram) -> list[str]:
    """The boxes on the path that passes the most nodes. Of equal branches to several ends, it takes the middle."""
    lengths = {key: box.nodes for key, box in diagram.boxes.items()}
    previous = {}
    for arrow in diagram.arrows:  # those into a box come before those out of it
        length = lengths[arrow.source] + diagram.boxes[arrow.target].nodes
        if length > lengths[arrow.target]:
            lengths[arrow.target] = length
            previous[arrow.target] = arrow.source
    if not lengths:
        return []
    longest = max(lengths.values())
    ends = [key for key, length in lengths.items() if length == longest]
    path = [ends[(len(ends) - 1) // 2]]
    while path[-1] in previous and previous[path[-1]] not in path:
        path.append(previous[path[-1]])
    return path[::-1]


def _weights(diagram: Diagram) -> list[int]:
    """A weight for each arrow, which keeps the spine straight, and each branch straight beside it."""
    spine = _spine(diagram)
    steps = set(itertools.pairwise(spine))
    neighbours = set(itertools.pairwise(diagram.boxes))
    weights = []
    for arrow in diagram.arrows:
        ends = (arrow.source, arrow.target)
        if ends in steps:
            weights.append(_SPINE_WEIGHT)
            steps.remove(ends)  # two arrows between the same boxes cannot both be upright
        elif ends in neighbours and arrow.source not in spine and arrow.target not in spine:
            weights.append(_BRANCH_WEIGHT)
        else:
            weights.append(1)
    return weights

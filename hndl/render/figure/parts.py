"""A network as a figure sees it: runs of layers that make one box, blocks, and true repeats."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ...caching import cached_property
from ...description import NodeInfo

Part: TypeAlias = "Layers | Block | Repeat"


@dataclass(frozen=True, eq=False)
class Layers:
    """Nodes in a straight line that make one box, such as a convolution with its norm and its activation."""

    nodes: tuple[NodeInfo, ...]
    main: int = 0
    """The position of the node that gives the box its title."""
    name: str = ""


@dataclass(frozen=True, eq=False)
class Block:
    """One call of a block or of a submodule."""

    label: str
    parts: tuple[Part, ...]
    name: str = ""
    node: NodeInfo | None = None
    """The checkpoint's or the user's node whose inside it is."""

    @cached_property
    def nodes(self) -> tuple[NodeInfo, ...]:
        return nodes_of(self.parts)


@dataclass(frozen=True, eq=False)
class Repeat:
    """Passes with the same layers and wiring, each of which feeds the next and nothing else."""

    passes: tuple[tuple[Part, ...], ...]
    name: str = ""

    @cached_property
    def nodes(self) -> tuple[NodeInfo, ...]:
        return nodes_of(part for one_pass in self.passes for part in one_pass)


def nodes_of(parts: Iterable[Part]) -> tuple[NodeInfo, ...]:
    return tuple(node for part in parts for node in part.nodes)

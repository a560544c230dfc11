"""Turn a description's nodes, blocks and loops into a figure's parts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ... import description
from ...description import BlockInfo, LoopInfo, NodeInfo
from .dataflow import Dataflow, outputs_of
from .kinds import family, is_dropout, is_frozen, is_minor, is_reshape, kind_of
from .parts import Block, Layers, Part, nodes_of
from .repeats import Repeats

_MOST_IN_A_BOX = 4
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_USUAL_NAMES = re.compile(r"(conv|norm|bn|ln|act|block|layer|drop)[_\d]*")


class Grouping:
    """A loop leaves no trace of its own. Its passes become a `Repeat` where they are alike, and else just follow on."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self.repeats = Repeats(flow)
        self.parts = self._sequence(flow.description.body, "")
        # A module that only wraps another would be a frame around everything.
        while len(self.parts) == 1 and isinstance(only := self.parts[0], Block) and not only.node:
            self.parts = only.parts

    def _sequence(self, body: Sequence[description.Part], around: str) -> tuple[Part, ...]:
        return self.repeats.folded(self._unfolded(body, around))

    def _unfolded(self, body: Sequence[description.Part], around: str) -> list[Part]:
        parts: list[Part] = []
        is_after_loop = False
        for member in body:
            if isinstance(member, LoopInfo):
                parts += self._loop(member, around)
                is_after_loop = True
                continue
            part = self._block(member, around) if isinstance(member, BlockInfo) else self._layer(member, around)
            if part is None:
                continue
            # The last pass must stay like the others, so what follows a loop does not join it.
            if parts and not is_after_loop and (joined := self._joined(parts[-1], part)):
                parts[-1] = joined
            else:
                parts.append(part)
            is_after_loop = False
        return parts

    def _loop(self, loop: LoopInfo, around: str) -> tuple[Part, ...]:
        passes = [self._unfolded(one_pass, around) for one_pass in loop.passes]
        parts = [part for one_pass in passes for part in one_pass]
        return self.repeats.folded(parts, periods={len(one_pass) for one_pass in passes})

    def _layer(self, node: NodeInfo, around: str) -> Layers | None:
        if node.id not in self._flow.position:
            return None
        name = "" if node.auto_named else _local_name(node.id, around, node.op)
        return Layers((node,), name=name)

    def _block(self, block: BlockInfo, around: str) -> Part | None:
        parts = self._sequence(block.body, block.name)
        if not parts:
            return None
        name = "" if block.auto_named else _local_name(block.name, around, block.label)
        if block.node:
            while len(parts) == 1 and isinstance(parts[0], Block):
                parts = parts[0].parts
            return Block(block.label, parts, "" if block.node.auto_named else name, block.node)
        if whole := self._as_one_box(parts):
            return replace(whole, name=name)
        if len(parts) == 1 and isinstance(parts[0], Block) and not parts[0].label:
            parts = parts[0].parts
        if len(parts) == 1:  # it only wraps a repeat or another block
            return replace(parts[0], name=name or parts[0].name)
        if block.label in _CONTAINERS:
            return Block("", parts, name or block.label)
        return Block(block.label, parts, name)

    def _as_one_box(self, parts: Sequence[Part]) -> Layers | None:
        """A block that is a single layer, with at most some norms, activations and reshapes around it."""
        if len(parts) == 1 and isinstance(parts[0], Layers):
            return parts[0]
        nodes = nodes_of(parts)
        if len(nodes) > _MOST_IN_A_BOX or not all(isinstance(part, Layers) for part in parts):
            return None
        major = [index for index, node in enumerate(nodes) if not is_minor(node) and not is_reshape(node)]
        if len(major) != 1 or not _can_host(nodes[major[0]]) or not all(map(self._can_join, nodes, nodes[1:])):
            return None
        return Layers(nodes, major[0])

    def _joined(self, first: Part, second: Part) -> Layers | None:
        if not isinstance(first, Layers) or not isinstance(second, Layers):
            return None
        if len(second.nodes) > 1 or not self._can_join(first.nodes[-1], second.nodes[0]):
            return None
        host = first.nodes[first.main]
        (node,) = second.nodes
        if node.parameters and any(each.parameters and is_frozen(each) != is_frozen(node) for each in first.nodes):
            return None
        are_reshapes = is_reshape(host) and is_reshape(node)
        is_hosted = is_minor(host) or _can_host(host) or (is_dropout(node) and kind_of(host) in ("sequence", "linear"))
        is_trimming = is_minor(node) and is_hosted and len(first.nodes) < _MOST_IN_A_BOX
        is_preparing = not self._flow.inputs[host.id] and kind_of(node) == "other" and not node.parameters
        if not (are_reshapes or is_trimming or (is_preparing and len(first.nodes) < _MOST_IN_A_BOX)):
            return None
        return Layers((*first.nodes, node), first.main, first.name or second.name)

    def _can_join(self, first: NodeInfo, second: NodeInfo) -> bool:
        """Whether the second reads the first and nothing else, and is its only reader. A mistake keeps its own box."""
        flow = self._flow
        refs = outputs_of(first)
        is_line = len(refs) == 1 and flow.inputs[second.id] == refs and not flow.is_read_after(refs[0], second)
        is_sound = all(flow.description.status(node) != "failed" for node in (first, second))
        # A mark on the box must not claim that all its layers share their weights, if only one does.
        is_mixed = bool(first.parameters and second.parameters) and (
            (first.id in flow.shared) != (second.id in flow.shared) or is_frozen(first) != is_frozen(second)
        )
        return is_line and is_sound and not is_mixed


def _can_host(node: NodeInfo) -> bool:
    return node.category == "convolution" or (kind_of(node) == "linear" and family(node) == "linear")


def _local_name(name: str, around: str, op: str) -> str:
    """A name without that of the block around it, or nothing if the box says as much."""
    if around:
        name = name.removeprefix(f"{around}_").removeprefix(f"{around.partition('#')[0]}.")
    name = re.sub(r"#\d+$", "", name)  # a module's later calls
    path = [word for word in name.split(".") if not word.isdigit()]
    if not path or name.rpartition(".")[2].isdigit():  # a place in a list
        return ""
    stem = path[-1].rstrip("_0123456789").replace("_", "").lower()
    is_plain = stem and op.replace("_", "").lower().startswith(stem)
    is_usual = _USUAL_NAMES.fullmatch(path[-1]) and op not in _CONTAINERS
    return "" if is_plain or is_usual else name

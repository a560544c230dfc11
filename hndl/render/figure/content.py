"""Choose the boxes and frames of a figure, for one choice of what is open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...description import NodeInfo
from ...graph import Ref
from .blocks import Blocks, is_plumbing, variant_letter
from .boxes import block_title, closed_box, layers_box
from .dataflow import Dataflow
from .items import Box, Frame, Item, Phrase, boxes_in
from .parts import Block, Layers, Part, Repeat, nodes_of
from .sharing import marks_for
from .style import DETAIL, TITLE
from .wording import clipped, common_name, shape_text

_SHORT_PASS = 4
"""A repeat with up to this many parts in a pass is always open, and is no level of `depth`."""
_SMALL_FRAME = 3
_LARGE_BLOCK = 5
"""In boxes. A smaller block inside an inset is drawn there, and gets no inset of its own."""


@dataclass(frozen=True)
class Opening:
    """Which blocks a figure shows the inside of."""

    depth: int
    closed: frozenset[str] = frozenset()
    """The labels of blocks that stay closed at any depth."""
    has_insets: bool = False
    """Whether those blocks are drawn once, beside the network."""
    is_tidied: bool = False
    """Whether plumbing and pretrained backbones stay closed, and the smallest frames are left out."""
    inset_depth: int = 1
    """How many more levels are open in an inset, whose own block is the first."""


class Content:
    """The methods take *twins*: parts with the same structure, for which one item stands."""

    def __init__(self, flow: Dataflow, parts: Sequence[Part], blocks: Blocks, opening: Opening) -> None:
        self._flow = flow
        self._blocks = blocks
        self._opening = opening
        self._batch = _batch_of(flow)
        self._has_more_parts = len(parts) > 1
        self._drawn_as: dict[Ref | None, Ref] = {}
        """For a result of a repeat's last pass, its twin in the first."""
        self._inset_calls: dict[str, dict[Hashable, list[tuple[Box, Sequence[Block]]]]] = defaultdict(dict)
        self.is_all_open = True
        """Whether a greater depth would change nothing."""

        body = self._sequence([parts], opening.depth)
        self.items: list[Item] = [*self._input_ports(), *body, *self._output_ports()]
        self.has_marks = self._mark_shared_weights()
        self.insets: list[list[Item]] = []
        while self._inset_calls:
            # An inset may hold closed blocks too, so the largest come first.
            self.insets += self._insets_of(max(self._inset_calls, key=blocks.size))

    def _ref(self, ref: Ref) -> Ref:
        while ref in self._drawn_as:
            ref = self._drawn_as[ref]
        return ref

    def _input_ports(self) -> list[Box]:
        refs = [Ref(None, port.name) for port in self._flow.description.inputs]
        return [replace(self._port(ref.port, ref), outputs=[ref], sources={ref: None}) for ref in refs]

    def _output_ports(self) -> list[Box]:
        return [
            replace(self._port(name, ref), inputs=[self._ref(ref)], sources={None: self._ref(ref)})
            for name, ref in self._flow.outputs
            if ref in self._flow.tensors
        ]

    def _port(self, name: str, ref: Ref) -> Box:
        phrases = [Phrase((clipped(name),), TITLE)]
        if shape := self._shape_text(ref):
            phrases.append(Phrase((shape,), DETAIL))
        return Box(form="port", phrases=phrases)

    def _sequence(self, twins: Sequence[Sequence[Part]], depth: int) -> list[Item]:
        return [self._item(parts, depth) for parts in zip(*twins)]

    def _item(self, twins: Sequence[Any], depth: int) -> Item:
        first = twins[0]
        if isinstance(first, Repeat):
            item = self._repeat(twins, depth)
        elif isinstance(first, Layers):
            item = self._wired(layers_box(twins, self._flow), [twin.nodes for twin in twins])
        else:
            item = self._block(twins, depth)
        # A repeated block keeps its title: `encoder × 12` would be untrue of twelve layers in one encoder.
        if not (isinstance(first, Repeat) and isinstance(item, Frame) and item.name):
            item.name = common_name([twin.name for twin in twins]) or item.name
        return item

    def _block(self, twins: Sequence[Block], depth: int) -> Item:
        first = twins[0]
        opening = self._opening
        nodes = [twin.nodes for twin in twins]
        is_backbone = first.node is not None and first.node.category == "pretrained" and self._has_more_parts
        is_tidied_away = opening.is_tidied and (is_backbone or is_plumbing(first, self._flow))
        is_kept_closed = first.label in opening.closed or is_tidied_away
        if depth > 0 and not is_kept_closed:
            members = self._sequence([twin.parts for twin in twins], depth - 1)
            if opening.is_tidied:
                members = _without_small_frames(members)
            return self._wired(Frame(members=members, name=block_title(twins)), nodes)

        self.is_all_open &= is_kept_closed
        details = self._blocks.differences(twins)
        if first.node and first.node.category == "pretrained":
            details = ["pretrained"]
        box = closed_box([twin.parts for twin in twins], self._flow, block_title(twins), details)
        if opening.has_insets and first.label in opening.closed and not is_tidied_away:
            self._inset_calls[first.label].setdefault(self._blocks.structure(first), []).append((box, twins))
        return self._wired(box, nodes)

    def _repeat(self, twins: Sequence[Repeat], depth: int) -> Item:
        passes = [one_pass for twin in twins for one_pass in twin.passes]
        first = twins[0]
        first_pass = nodes_of(first.passes[0])
        last_pass = nodes_of(first.passes[-1])
        flow = self._flow
        kept = flow.taken_by(last_pass)
        carried = [ref for ref in flow.taken_by(first_pass) if ref not in kept]
        is_straight = [flow.main_source(first_pass, ref.node or "") for ref in flow.given_by(first_pass)] == carried[:1]
        item: Item
        if len(passes[0]) > _SHORT_PASS and depth == 0:
            self.is_all_open = False
            item = closed_box(passes, flow, "")
        else:
            item = self._open_pass(passes, depth, is_straight)
        self._wired(item, [first_pass])
        if isinstance(item, Frame):
            item.carried = [self._ref(ref) for ref in carried]
            item.is_numbered = not is_straight
        self._drawn_as.update(zip(flow.given_by(last_pass), flow.given_by(first_pass)))
        item.count = len(first.passes)

        # Inside, a shape is written only if every pass has it. What is written after is the last pass's.
        item.shape = self._news([twin.nodes for twin in twins])
        is_told = isinstance(item, Frame) and self._common_result([nodes_of(one_pass) for one_pass in passes])
        if is_told or _is_in_title(item):
            item.shape = ""
        return item

    def _open_pass(self, passes: Sequence[Sequence[Part]], depth: int, is_straight: bool) -> Item:
        """A frame around a repeat's pass, unless that is a single item which can carry the count itself."""
        members = self._sequence(passes, depth - 1 if len(passes[0]) > _SHORT_PASS else depth)
        only = members[0]
        if len(members) > 1 or only.count > 1:
            return Frame(members=members)
        if isinstance(only, Box) and only.form != "block" and (only.form == "joint" or not is_straight):
            return Frame(members=members)
        return only

    def _wired(self, item: Item, twins: Sequence[Sequence[NodeInfo]]) -> Item:
        flow = self._flow
        nodes = twins[0]
        given = flow.given_by(nodes)
        item.inputs = [self._ref(ref) for ref in flow.taken_by(nodes)]
        item.outputs = [self._ref(ref) for ref in given]
        ends: dict[Ref | None, str] = {self._ref(ref): ref.node or "" for ref in given} or {None: nodes[-1].id}
        for output, node_id in ends.items():
            source = flow.main_source(nodes, node_id)
            item.sources[output] = self._ref(source) if source else next(iter(item.inputs), None)
        if isinstance(item, Box):
            item.operands = {self._ref(ref): letter for ref, letter in item.operands.items()}
            item.shape = self._news(twins)
            if _is_in_title(item):
                item.shape = ""
        return item

    def _common_result(self, twins: Sequence[Sequence[NodeInfo]]) -> str:
        """The shape of the one result of these runs of nodes, if they all have the same."""
        results = [self._flow.given_by(nodes) for nodes in twins]
        texts = {self._shape_text(refs[0]) if len(refs) == 1 else "" for refs in results}
        return texts.pop() if len(texts) == 1 else ""

    def _news(self, twins: Sequence[Sequence[NodeInfo]]) -> str:
        """Their result's shape, unless the reader has it already: from the input, or from the output's own box."""
        flow = self._flow
        text = self._common_result(twins)
        if not text:
            return ""
        (result,) = flow.given_by(twins[0])
        is_output = any(ref == result for _, ref in flow.outputs)
        return "" if is_output or all(map(self._keeps_shape, twins)) else text

    def _keeps_shape(self, nodes: Sequence[NodeInfo]) -> bool:
        (result,) = self._flow.given_by(nodes)
        source = self._flow.main_source(nodes, result.node or "")
        return source is not None and self._flow.shape(source) == self._flow.shape(result)

    def _shape_text(self, ref: Ref) -> str:
        return shape_text(self._flow.shape(ref), self._batch, self._flow.description.conditions)

    def _mark_shared_weights(self) -> bool:
        boxes = [box for box in boxes_in(self.items) if box.nodes]
        marks = marks_for([box.nodes for box in boxes], self._flow.shared)
        for box, own in zip(boxes, marks):
            if own:
                _append_to_title(box, " ".join(own[:3]) + (" …" if own[3:] else ""))
            if self._runs_same_weights(box):
                box.phrases.append(Phrase(("reuses its weights",), DETAIL))
        return any(marks)

    def _runs_same_weights(self, box: Box) -> bool:
        """Whether several of a box's nodes use the same weights."""
        names = [name for node in box.nodes for name in self._flow.shared.get(node.id, ())]
        return len(set(names)) < len(names)

    def _insets_of(self, label: str) -> list[list[Item]]:
        """One for each structure that the block's calls have. If there are several, a letter tells which is which."""
        variants = list(self._inset_calls.pop(label).values())
        large = {other for other in self._opening.closed if self._blocks.size(other) >= _LARGE_BLOCK}
        self._opening = replace(self._opening, closed=frozenset(large - {label}))
        insets = []
        for number, calls in enumerate(variants):
            twins = [twin for _, some in calls for twin in some]
            letter = variant_letter(number) if len(variants) > 1 else ""
            for box, _ in calls if letter else ():
                _append_to_title(box, letter, piece=0)
            self._drawn_as.clear()
            frame = self._block(twins, depth=self._opening.depth + self._opening.inset_depth)
            frame.name = f"{frame.name} {letter}".strip()
            insets.append(_with_ends(frame))
        return insets


def _batch_of(flow: Dataflow) -> object:
    """The free axis that every input starts with, if there is one."""
    firsts = {port.shape[0] for port in flow.description.inputs if port.shape}
    return firsts.pop() if len(firsts) == 1 and not isinstance(next(iter(firsts)), int) else None


def _is_in_title(item: Item) -> bool:
    """Whether its shape is just the width that its box gives, as after `linear, 10`."""
    return isinstance(item, Box) and any(item.shape in phrase.pieces for phrase in item.phrases)


def _without_small_frames(members: Sequence[Item]) -> list[Item]:
    """Inside another frame, one around two or three boxes is more clutter than help."""
    items: list[Item] = []
    for item in members:
        is_small = isinstance(item, Frame) and item.count == 1 and len(item.members) <= _SMALL_FRAME
        items += item.members if isinstance(item, Frame) and is_small else [item]
    return items


def _append_to_title(box: Box, text: str, piece: int = -1) -> None:
    index = next((index for index, phrase in enumerate(box.phrases) if phrase.font == TITLE), 0)
    pieces = list(box.phrases[index].pieces)
    pieces[piece] += f" {text}"
    box.phrases[index] = box.phrases[index]._replace(pieces=tuple(pieces))


def _with_ends(frame: Item) -> list[Item]:
    """An inset: the frame, and a short wire for each input and output."""
    main = next(iter(frame.sources.values()))
    items: list[Item] = []
    for ref in frame.inputs:
        phrases = [] if ref == main else [Phrase(("side input",), DETAIL)]
        items.append(Box(form="port" if phrases else "end", phrases=phrases, outputs=[ref], sources={ref: None}))
    return [*items, frame, *(Box(form="end", inputs=[ref], sources={None: ref}) for ref in frame.outputs)]

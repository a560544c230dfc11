"""Compare the calls of each block: what tells them apart, and which are worth drawing once, in an inset."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from .dataflow import Dataflow
from .kinds import is_minor, is_reshape
from .parts import Block, Layers, Part, Repeat
from .repeats import Repeats
from .wording import wording_of

_MOST_DIFFERENCES = 2
_FEWEST_RESHAPES = 3


def shown_parts(parts: Sequence[Part]) -> Iterator[Part]:
    """Every part at any depth, with only the first pass of each repeat."""
    for part in parts:
        yield part
        if not isinstance(part, Layers):
            yield from shown_parts(part.parts if isinstance(part, Block) else part.passes[0])


def count_boxes(parts: Sequence[Part]) -> int:
    return sum(isinstance(part, Layers) for part in shown_parts(parts))


def is_plumbing(block: Block, flow: Dataflow) -> bool:
    """Whether papers leave it closed: it only makes constants, or it is attention with all its reshapes written out."""
    if all(flow.is_constant(node) and not node.parameters for node in block.nodes):
        return True
    layers = [part for part in block.parts if isinstance(part, Layers) and is_reshape(part.nodes[part.main])]
    reshapes = sum(is_reshape(node) for part in layers for node in part.nodes)
    return reshapes >= _FEWEST_RESHAPES and any(node.category in ("sequence", "core") for node in block.nodes)


class Blocks:
    def __init__(self, parts: Sequence[Part], repeats: Repeats) -> None:
        self._repeats = repeats
        self._calls: dict[str, list[Block]] = defaultdict(list)
        """By label. A repeat counts once."""
        for part in shown_parts(parts):
            if isinstance(part, Block) and part.label:
                self._calls[part.label].append(part)
        self._common: dict[str, set[str]] = {}

    def worth_insets(self, fewest_saved: int) -> frozenset[str]:
        """The labels of the blocks whose inset would save at least so many boxes."""
        labels = set()
        for label, calls in self._calls.items():
            saved = sum(count_boxes(call.parts) - 1 for call in calls[1:])
            if saved >= fewest_saved and not all(map(_is_stage, calls)):
                labels.add(label)
        return frozenset(labels)

    def size(self, label: str) -> int:
        """The most boxes that a call of this block has."""
        return max(count_boxes(call.parts) for call in self._calls[label])

    def differences(self, twins: Sequence[Block]) -> list[str]:
        """What these calls of a block have that other calls lack, such as a stride or a larger kernel."""
        label = twins[0].label
        if label not in self._calls:
            return []
        if label not in self._common:
            self._common[label] = set.intersection(*(set(_features(call)) for call in self._calls[label]))
        first, *others = ([text for text in _features(twin) if text not in self._common[label]] for twin in twins[:2])
        own = [text for text in first if all(text in each for each in others)]
        return own[:_MOST_DIFFERENCES]

    def structure(self, part: Part) -> Hashable:
        """Equal for parts that one drawing can stand for, if it gives ranges for their sizes."""
        inside: Hashable
        if isinstance(part, Layers):
            inside = (part.main, *((node.op, node.symbol) for node in part.nodes))
        elif isinstance(part, Repeat):
            inside = (len(part.passes), *map(self.structure, part.passes[0]))
        else:
            inside = (part.label, *map(self.structure, part.parts))
        return inside, self._repeats.wiring(part.nodes)


def _is_stage(block: Block) -> bool:
    """Whether it is only there to group other blocks. Those are then the ones for the insets."""
    repeats = [part for part in block.parts if isinstance(part, Repeat)]
    repeats_blocks = any(isinstance(part, Block) for repeat in repeats for part in repeat.passes[0])
    return repeats_blocks or all(isinstance(part, Block) for part in block.parts)


def _features(block: Block) -> list[str]:
    features = []
    for part in shown_parts(block.parts):
        if isinstance(part, Layers) and not is_minor(node := part.nodes[part.main]) and not is_reshape(node):
            wording = wording_of([node])
            features += [wording.kernel, wording.stride, *(text for text in wording.details if "=" not in text)]
    return [text for text in dict.fromkeys(features) if text not in ("", "1×1")]


def variant_letter(number: int) -> str:
    letters = string.ascii_uppercase
    return letters[number] if number < len(letters) else str(number + 1)

"""Find the runs that "× N" describes truly: the same layers, wired the same way, each pass feeding only the next."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from ...description import NodeInfo
from .dataflow import Dataflow, outputs_of
from .kinds import family, is_minor, sign_of
from .parts import Block, Layers, Part, Repeat, nodes_of

_LONGEST_PASS = 12
"""In parts. A loop's own passes are tried whatever their length."""
_FEW_PARTS = 3
_MOST_UNREPEATED = 1_000
"""A sequence with more parts than this cannot be drawn, so the search ends there."""

_FOLLOWS_INPUT = frozenset(["in_channels", "in_features", "num_features", "num_channels", "normalized_shape"])
_NOT_COMPARED = _FOLLOWS_INPUT | {"policy", "init", "tie", "share", "trainable"}
_SIZED_BY_ARGUMENTS = frozenset(["conv", "deconv", "linear", "resblock", "concat", "maxpool", "avgpool", "upsample"])


class Repeats:
    """Parts that look the same get the same number."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._numbers: dict[Hashable, int] = {}
        self._looks: dict[Part, int] = {}

    def folded(self, parts: Sequence[Part], periods: Collection[int] = ()) -> tuple[Part, ...]:
        """The parts, with each run of repeats in a `Repeat`."""
        looks = [self.look(part) for part in parts]
        lengths = sorted({*range(1, _LONGEST_PASS + 1), *periods} - {0})
        result: list[Part] = []
        start = 0
        while start < len(parts) and len(result) < _MOST_UNREPEATED:
            period, count = self._best_run(parts, looks, start, lengths)
            end = start + period * count
            result.append(self._repeat(parts[start:end], period) if count > 1 else parts[start])
            start = end
        return (*result, *parts[start:])

    def look(self, part: Part) -> int:
        """The same number for parts with the same layers, arguments and inner wiring."""
        if part not in self._looks:
            inside: Hashable
            if isinstance(part, Layers):
                inside = tuple(map(self._node_look, part.nodes))
            elif isinstance(part, Block):
                inside = (part.label, *map(self.look, part.parts))
            else:
                inside = (len(part.passes), *map(self.look, part.passes[0]))
            self._looks[part] = self._numbers.setdefault((inside, self.wiring(part.nodes)), len(self._numbers))
        return self._looks[part]

    def _node_look(self, node: NodeInfo) -> Hashable:
        arguments = tuple((each.name, each.value) for each in node.arguments if each.name not in _NOT_COMPARED)
        if family(node) == "droppath":
            arguments = ()  # its rate usually grows with depth, so the figure gives the range
        # A module of the user's need not tell its sizes, which then show only in its shapes.
        is_told = family(node) in _SIZED_BY_ARGUMENTS and bool(node.arguments)
        sizes: Hashable = None
        if not (is_told or is_minor(node) or sign_of(node)):
            sizes = (node.outputs, tuple(parameter.shape for parameter in node.parameters))
        trains = tuple(parameter.trainable for parameter in node.parameters)
        has_failed = self._flow.description.status(node) == "failed"
        return node.op, node.symbol, arguments, sizes, trains, has_failed, self._flow.shared.get(node.id)

    def wiring(self, nodes: Sequence[NodeInfo]) -> Hashable:
        """How neighbouring nodes connect to each other and to the outside, in terms that do not depend on their ids."""
        numbers = {ref: index for index, ref in enumerate(self._flow.taken_by(nodes))}
        for node in nodes:
            for ref in outputs_of(node):
                numbers[ref] = len(numbers)
        reads = tuple(tuple(numbers[ref] for ref in self._flow.inputs[node.id]) for node in nodes)
        return reads, tuple(numbers[ref] for ref in self._flow.given_by(nodes))

    def _best_run(
        self, parts: Sequence[Part], looks: Sequence[int], start: int, periods: Sequence[int]
    ) -> tuple[int, int]:
        """The length of a pass and the number of passes, of the run from `start` that covers most."""
        best_period = best_count = 1
        for period in periods:
            if best_count > 1 and period % best_period == 0 and 2 * period <= best_period * best_count:
                continue  # it would find the same run again
            count = self._count_passes(parts, looks, start, period)
            if count > 1 and period * count > best_period * best_count:
                best_period = period
                best_count = count
        return best_period, best_count

    def _count_passes(self, parts: Sequence[Part], looks: Sequence[int], start: int, period: int) -> int:
        pattern = looks[start : start + period]
        count = 1
        first_link = None
        end = start + period
        while looks[end : end + period] == pattern and end < len(parts):
            link = self._link(nodes_of(parts[end - period : end]), nodes_of(parts[end : end + period]))
            first_link = first_link or link
            if link is None or link != first_link:
                break
            count += 1
            end += period
        if count == 2 and 1 < period <= _FEW_PARTS:  # a frame would save little room, and hide the shapes between
            first, second = (parts[start + index * period - 1].nodes[-1].outputs for index in (1, 2))
            return count if first == second else 1
        return count

    def _link(self, before: Sequence[NodeInfo], after: Sequence[NodeInfo]) -> list[bool] | None:
        """For each input of a pass, whether the pass before hands it on. It is `None` if they are no repeat.

        The other inputs must be the same for both, like a mask.
        """
        flow = self._flow
        handed = flow.given_by(before)
        taken = flow.taken_by(after)
        is_handed = [ref in handed for ref in taken]
        if not handed or [ref for ref in taken if ref in handed] != handed:
            return None
        if any(flow.is_read_after(ref, after[-1]) for ref in handed) or self.wiring(before) != self.wiring(after):
            return None
        pairs = zip(flow.taken_by(before), taken, is_handed)
        return is_handed if all(is_new or earlier == later for earlier, later, is_new in pairs) else None

    def _repeat(self, parts: Sequence[Part], period: int) -> Repeat:
        passes = tuple(tuple(parts[start : start + period]) for start in range(0, len(parts), period))
        first = nodes_of(passes[0])
        link = self._link(first, nodes_of(passes[1])) or []
        # The straight path through a repeat is what tells the reader which input goes from pass to pass.
        self._flow.follow(self._flow.taken_by(first)[link.index(True)], first)
        inner = [part for part in parts if isinstance(part, Repeat)]
        if period == 1 and inner and not inner[0].name and len(link) == 1:
            return Repeat(tuple(one_pass for part in inner for one_pass in part.passes))
        return Repeat(passes)

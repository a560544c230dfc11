"""Show a run of like blocks as a loop, whose first pass then stands for all."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...description import BlockInfo, LoopInfo, NodeInfo, Part

_LONGEST_PASS = 12
"""In layers and blocks."""
_FEWEST_PASSES_OF_LAYERS = 4
"""Three like layers in a row are more often a query, a key and a value."""
_FEWEST_LAYERS = 7


class Repeats:
    """Finds the loops of one description. Parts that look the same get the same number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_blocks: dict[int, int] = {}

    def folded(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        """The parts, with each run of repeats in a `LoopInfo`. Those inside them must have been folded before."""
        looks = [self._look(part) for part in parts]
        result: list[Part] = []
        start = 0
        while start < len(parts):
            period, passes = _best_run(parts, looks, start)
            end = start + period * passes
            result.append(_loop(parts[start:end], period) if passes > 1 else parts[start])
            start = end
        return tuple(result)

    def _look(self, part: Part) -> int:
        if isinstance(part, NodeInfo):
            written = tuple([argument for argument in part.arguments if argument.origin == "written"])
            return self._number((part.op, part.outputs, written, part.status))
        if id(part) not in self._of_blocks:
            label = part.label if isinstance(part, BlockInfo) else None
            self._of_blocks[id(part)] = self._number((label, *map(self._look, part.body)))
        return self._of_blocks[id(part)]

    def _number(self, look: Hashable) -> int:
        return self._numbers.setdefault(look, len(self._numbers))


def _best_run(parts: Sequence[Part], looks: Sequence[int], start: int) -> tuple[int, int]:
    """The length of a pass and the number of passes, of the run from `start` that covers most."""
    best = (1, 1)
    for period in range(1, min(_LONGEST_PASS, (len(looks) - start) // 2) + 1):
        end = start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        passes = (end - start) // period
        if passes < 2 or period * passes <= best[0] * best[1]:
            continue
        has_blocks = any(isinstance(part, BlockInfo) for part in parts[start : start + period])
        if has_blocks or (passes >= _FEWEST_PASSES_OF_LAYERS and period * passes >= _FEWEST_LAYERS):
            best = (period, passes)
    return best


def _loop(parts: Sequence[Part], period: int) -> LoopInfo:
    passes = tuple(tuple(parts[start : start + period]) for start in range(0, len(parts), period))
    named = [part for part in parts if isinstance(part, BlockInfo) or not getattr(part, "auto_named", True)] or parts
    first = _name(named[0])
    last = _name(named[-1])
    container, dot, _ = first.rpartition(".")
    if dot and last.startswith(container + dot):
        last = last.removeprefix(container + dot)
    return LoopInfo(label=f"{first} … {last}", passes=passes, repeats=len(passes))


def _name(part: Part) -> str:
    if isinstance(part, NodeInfo):
        return part.id
    return part.name if isinstance(part, BlockInfo) else part.label

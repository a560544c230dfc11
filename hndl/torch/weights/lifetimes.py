"""Count the activations that are alive at each step of a forward pass. Between two blocks, there are fewest."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence


class Lifetimes:
    """Tensors are named by their ids, so the caller must keep them alive."""

    def __init__(self) -> None:
        self.step = 0
        self._made: dict[int, int] = {}
        self._last_read: dict[int, int] = {}

    def record(self, read: Iterable[int], made: Iterable[int]) -> None:
        self._last_read.update(dict.fromkeys(read, self.step))
        for tensor in made:
            self._made.setdefault(tensor, self.step)
        self.step += 1

    def fewest_alive(self, steps: Sequence[int]) -> list[int]:
        """For each of these steps, in rising order: the fewest that were alive since the one before it."""
        changes = [0] * (self.step + 2)
        for tensor, made in self._made.items():
            changes[made + 1] += 1
            changes[max(made, self._last_read.get(tensor, made)) + 1] -= 1
        alive = list(itertools.accumulate(changes))
        return [min(alive[min(earlier + 1, step) : step + 1]) for earlier, step in itertools.pairwise([-1, *steps])]

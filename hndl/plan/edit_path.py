"""The cheapest edits that turn one sequence of layers into another: Needleman-Wunsch alignment, in a band."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..caching import cached_property
from .traits import Traits

Integers = NDArray[np.int64]

_SLACK = 128
"""How many layers may be added in one place and removed in another. Looking no further keeps the work linear."""
_NEVER = 2**50
_PAIR, _REMOVE, _ADD = range(3)


@dataclass(frozen=True)
class Prices:
    """What each kind of difference costs."""

    gap: int
    """Adding or removing a layer."""
    edit: int
    """Changing its settings."""
    consequence: int
    """A change of settings that follows from an edit elsewhere, such as to a constant."""
    context: Mapping[str, int]
    """A difference in each of these traits."""
    pair_late: bool = False
    """Whether a tie goes to the last of several like layers, or to the first."""

    @cached_property
    def context_row(self) -> NDArray[np.float32]:
        """Floats, because NumPy multiplies them much faster. Such small integers stay exact."""
        return np.array([self.context.get(name, 0) for name in Traits._fields], dtype=np.float32)


def encode(old: Iterable[Traits], new: Iterable[Traits]) -> tuple[Integers, Integers]:
    """Each side as a table with a column for each layer, whose integers are equal where the traits are."""
    codes: dict[Hashable, int] = {}

    def table(layers: Iterable[Traits]) -> Integers:
        flat = [codes.setdefault(trait, len(codes)) for layer in layers for trait in layer]
        return np.array(flat, dtype=np.int64).reshape(-1, len(Traits._fields)).T

    return table(old), table(new)


def pair_costs(old: Integers, new: Integers, prices: Prices) -> Integers:
    """The cost of taking each layer of `old` for the one in the same column of `new`. A single column broadcasts."""
    different = old != new
    differs: Any = Traits(*different)
    # Doubling the widths 32, 64, 128 must not be read as removing the first layer and adding one of 256.
    rescaled = differs.input_shapes & ~differs.proportions
    follows = rescaled | ~differs.statement
    edited = differs.arguments & differs.settings
    costs = edited * np.where(follows, prices.consequence, prices.edit)
    costs += (prices.context_row @ different).astype(np.int64)
    costs = np.minimum(costs, 2 * prices.gap - 1)  # a layer that stays in its place is never removed and added again
    return np.where(differs.operator, _NEVER, costs)


def cheapest_pairs(old: Integers, new: Integers, prices: Prices) -> list[tuple[int, int]]:
    """The positions of the layers that stay, in order. The work is the old layers times the band's width."""
    old_count = old.shape[1]
    new_count = new.shape[1]
    below = _SLACK + max(0, old_count - new_count)
    above = _SLACK + max(0, new_count - old_count)
    added = prices.gap * np.arange(new_count + 1)
    # totals[j] is the least cost of turning the old layers so far into the first j new ones.
    totals = np.full(new_count + 1, _NEVER, dtype=np.int64)
    totals[: above + 1] = added[: above + 1]
    steps = []
    for row in range(1, old_count + 1):
        start = max(0, row - below)
        stop = min(new_count, row + above) + 1
        removing = totals[start:stop] + prices.gap
        pairing = np.full_like(removing, _NEVER)
        first = max(start, 1)
        candidates = slice(first - 1, stop - 1)
        costs = pair_costs(old[:, row - 1 : row], new[:, candidates], prices)
        pairing[first - start :] = totals[candidates] + costs
        # Any number of new layers may be added after either, which a running minimum finds for the whole row.
        offsets = added[start:stop]
        best = np.minimum.accumulate(np.minimum(pairing, removing) - offsets) + offsets
        steps.append((start, _last_steps(best, pairing, removing, prices)))
        totals[start:stop] = best
    return _walk_back(steps, new_count)


def _last_steps(best: Integers, pairing: Integers, removing: Integers, prices: Prices) -> NDArray[np.int8]:
    """How each cell of a row was reached. Where several ways tie, the one written last wins."""
    steps = np.full(len(best), _PAIR, dtype=np.int8)
    steps[1:][best[1:] == best[:-1] + prices.gap] = _ADD
    steps[best == removing] = _REMOVE
    if prices.pair_late:
        steps[best == pairing] = _PAIR
    return steps


def _walk_back(steps: Sequence[tuple[int, NDArray[np.int8]]], column: int) -> list[tuple[int, int]]:
    pairs = []
    row = len(steps)
    while row and column:
        start, row_steps = steps[row - 1]
        step = row_steps[column - start]
        if step != _ADD:
            row -= 1
        if step != _REMOVE:
            column -= 1
        if step == _PAIR:
            pairs.append((row, column))
    return pairs[::-1]

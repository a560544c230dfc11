"""What a plan needs of its free axes, merged into the shortest equivalent list."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .dim import MAX_PERIOD, Dim, Size, Undecidable, decide, evaluate, names_in

_LARGEST = 2**62
_SEARCH = 4096
"""How far from a size that does not fit to look for one that does."""
_COMPARISONS = {"==": operator.eq, ">=": operator.ge, "<=": operator.le}


@dataclass(frozen=True, eq=False)
class Condition:
    """`left relation right`, or for the relation `%`, that `left % right` is one of `remainders`."""

    left: Size
    relation: str
    right: Size
    remainders: tuple[int, ...] = ()
    nodes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return names_in(self.left, self.right)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        left = evaluate(self.left, sizes)
        right = evaluate(self.right, sizes)
        if self.relation == "%":
            return left % right in self.remainders
        return _COMPARISONS[self.relation](left, right)

    def written(self, rename: Callable[[str], str]) -> str:
        """The condition as a Python expression."""
        left = _written(self.left, rename)
        right = _written(self.right, rename)
        if self.relation != "%":
            return f"{left} {self.relation} {right}"
        if isinstance(self.left, Dim) and len(self.left.terms) > 1:
            left = f"({left})"
        if len(self.remainders) == 1:
            return f"{left} % {right} == {self.remainders[0]}"
        return f"{left} % {right} in {self.remainders}"

    def as_assertion(self, rename: Callable[[str], str]) -> str:
        """Like `written`, but without `in`, which would pin a traced size to its example value."""
        cases = [replace(self, remainders=(remainder,)) for remainder in self.remainders] or [self]
        return " | ".join(f"({case.written(rename)})" for case in cases)

    def __str__(self) -> str:
        return self.written(str)


def _written(size: Size, rename: Callable[[str], str]) -> str:
    return size.written(rename) if isinstance(size, Dim) else str(size)


@dataclass
class AxisRange:
    """The values of one axis that meet every condition on it alone, and the nodes that ask."""

    low: int = 1
    high: int = _LARGEST
    period: int = 1
    remainders: frozenset[int] = frozenset({0})
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def absorb(self, name: str, condition: Condition) -> bool:
        """Narrow the range by `condition`; False if it cannot be put in this form."""
        if condition.relation == "%":
            assert isinstance(condition.right, int)
            period = condition.left.period if isinstance(condition.left, Dim) else None
            return period is not None and self._repeat(name, condition, period * condition.right)
        difference = condition.left - condition.right
        if not isinstance(difference, Dim):
            return False
        if difference.direction:
            self._bound(name, condition, difference)
            return True
        period = difference.period
        if period and evaluate(difference, {name: 1}) == evaluate(difference, {name: 1 + period}):
            return self._repeat(name, condition, period)
        return False

    def _bound(self, name: str, condition: Condition, difference: Dim) -> None:
        """Where the two sides only ever move apart in one direction, bisect for the value at which they meet."""
        direction = difference.direction

        def rising(value: int) -> int:
            return direction * evaluate(difference, {name: value})

        values = range(1, _LARGEST)
        side = {"==": 0, ">=": direction, "<=": -direction}[condition.relation]
        if side >= 0 and (low := bisect.bisect_left(values, 0, key=rising) + 1) > self.low:
            self.low = low
            self.nodes["low"] = condition.nodes
        if side <= 0 and (high := bisect.bisect_right(values, 0, key=rising)) < self.high:
            self.high = high
            self.nodes["high"] = condition.nodes

    def _repeat(self, name: str, condition: Condition, period: int) -> bool:
        """Narrow the remainders by a condition whose truth repeats after `period`."""
        period = math.lcm(period, self.period)
        if period > MAX_PERIOD:
            return False
        kept = {
            remainder
            for remainder in range(period)
            if remainder % self.period in self.remainders and condition.holds({name: remainder + period})
        }

        def repeats_after(step: int) -> bool:
            return period % step == 0 and {(remainder + step) % period for remainder in kept} == kept

        self.period = next(filter(repeats_after, range(1, period + 1)))
        self.remainders = frozenset(remainder % self.period for remainder in kept)
        self.nodes["period"] = tuple(dict.fromkeys((*self.nodes.get("period", ()), *condition.nodes)))
        return True

    def step(self, start: int, direction: int) -> int | None:
        """The first value that fits, from `start` upwards (1) or downwards (-1)."""
        start = max(start, self.low) if direction > 0 else min(start, self.high)
        values = range(start, start + direction * self.period, direction)
        return next((n for n in values if self.low <= n <= self.high and n % self.period in self.remainders), None)

    def nearest(self, value: int) -> int:
        neighbours = filter(None, (self.step(value, -1), self.step(value, 1)))
        return min(neighbours, key=lambda neighbour: abs(neighbour - value), default=value)

    def conditions(self, name: str) -> list[Condition]:
        axis = Dim.named(name)
        first = self.step(1, 1)
        last = self.step(_LARGEST, -1)
        assert first is not None and last is not None
        if first == last:
            return [Condition(axis, "==", first, nodes=tuple(dict.fromkeys(itertools.chain(*self.nodes.values()))))]
        found = []
        if self.period > 1:
            found.append(Condition(axis, "%", self.period, tuple(sorted(self.remainders)), self.nodes["period"]))
        first_without_bound = min(remainder or self.period for remainder in self.remainders)
        if first != first_without_bound:
            found.append(Condition(axis, ">=", first, nodes=self.nodes["low"]))
        if self.high < _LARGEST - 1:
            found.append(Condition(axis, "<=", last, nodes=self.nodes["high"]))
        return found


class Conditions:
    """A growing set of conditions."""

    def __init__(self, conditions: Iterable[Condition] = ()) -> None:
        self.ranges: dict[str, AxisRange] = {}
        self._others: list[Condition] = []
        self._seen: set[str] = set()
        for condition in conditions:
            self.add(condition)

    def add(self, condition: Condition) -> bool:
        """Add a condition. False, with nothing changed, if no size could meet it along with the others."""
        text = str(condition)
        names = condition.names
        if text in self._seen:
            return True
        old = self.ranges.get(names[0], AxisRange())
        new = replace(old, nodes=dict(old.nodes))
        if len(names) == 1 and new.absorb(names[0], condition):
            if new.step(1, 1) is None:
                return False
            self.ranges[names[0]] = new
        else:
            self._others.append(condition)
        self._seen.add(text)
        return True

    def merged(self) -> tuple[Condition, ...]:
        others = _reduced([condition for condition in self._others if not self._implied(condition)])
        on_one_axis = [condition for name, axis in self.ranges.items() for condition in axis.conditions(name)]
        return (*on_one_axis, *others)

    def _implied(self, condition: Condition) -> bool:
        """Whether a lower bound on a growing size already holds at the smallest values that its axes can take."""
        growing = isinstance(condition.left, Dim) and condition.left.direction > 0 and isinstance(condition.right, int)
        smallest = {name: self.nearest(name, 1) for name in condition.names}
        return condition.relation == ">=" and growing and condition.holds(smallest)

    def nearest(self, name: str, value: int) -> int:
        return self.ranges[name].nearest(value) if name in self.ranges else value

    def simplify(self, size: Size) -> Size:
        """Use what the conditions guarantee: where `H % 4 == 0`, `2*(H//4)` is `H//2`."""
        if isinstance(size, int) or size.name:
            return size
        names = names_in(size)
        axis = self.ranges.get(names[0])
        if len(names) > 1 or axis is None or axis.period == 1 or axis.remainders != {0}:
            return size
        # If the size is linear once the axis is written as a multiple of its period, one division is enough.
        free = Dim.named(names[0])
        scaled = evaluate(size, {names[0]: axis.period * free})
        if not isinstance(scaled, Dim) or scaled.period != 1:
            return size
        offset = evaluate(scaled, {names[0]: 0})
        slope = evaluate(scaled, {names[0]: 1}) - offset
        if slope % axis.period and axis.period % slope:
            return size
        return slope * free // axis.period + offset

    def alternatives(self, sizes: Mapping[str, int], names: Sequence[str]) -> list[dict[str, int]]:
        """The nearest values of `names`, below and above, at which all conditions hold."""
        usable = [condition for condition in self.merged() if set(condition.names) <= sizes.keys()]

        def fits(trial: dict[str, int]) -> bool:
            return min(trial.values()) > 0 and all(condition.holds({**sizes, **trial}) for condition in usable)

        found: list[dict[str, int]] = []
        for direction in (-1, 1):
            # Each axis goes to its own nearest value. A condition on several may need one of them to go further.
            start = {name: self._next_value(name, sizes[name], direction) for name in names}
            trials = ({**start, name: start[name] + direction * step} for step in range(_SEARCH) for name in names)
            if (trial := next(filter(fits, trials), None)) and trial not in found:
                found.append(trial)
        return found

    def _next_value(self, name: str, value: int, direction: int) -> int:
        return self.ranges.get(name, AxisRange()).step(value, direction) or self.nearest(name, value)


def _reduced(conditions: list[Condition]) -> list[Condition]:
    """Without those that say the same as another, or that follow from the equalities. Their nodes pass to the rest."""
    axes: dict[str, Size] = {name: Dim.named(name) for condition in conditions for name in condition.names}
    kept: dict[object, Condition] = {}  # by what it says, once equal axes have one name

    def rank(condition: Condition) -> tuple[bool, bool]:
        return not _equates_axes(condition), condition.relation != "=="

    for condition in sorted(conditions, key=rank):  # equalities first, since the others may follow from them
        relation = condition.relation
        try:
            left = evaluate(condition.left, axes)
            right = evaluate(condition.right, axes)
            gap = right - left if relation == "<=" else left - right
        except Undecidable:
            kept[str(condition)] = condition
            continue
        equality = ("==", min(str(gap), str(-gap)))
        key: object = (str(left), right, condition.remainders) if relation == "%" else equality
        if relation in (">=", "<=") and equality not in kept:
            key = (">=", str(gap))
        if key not in kept and relation != "%" and decide(gap, "==" if relation == "==" else ">=", 0):
            # It always holds now, so it follows from an equality of its axes.
            names = set(condition.names)
            equalities = (said for said, other in kept.items() if _equates_axes(other) and names & set(other.names))
            key = next(equalities, key)
        if key in kept:
            kept[key] = replace(kept[key], nodes=tuple(dict.fromkeys((*kept[key].nodes, *condition.nodes))))
            continue
        kept[key] = condition
        if _equates_axes(condition):
            axes = {name: left if str(axis) == str(right) else axis for name, axis in axes.items()}
    order = {str(condition): index for index, condition in enumerate(conditions)}
    return sorted(kept.values(), key=lambda condition: order[str(condition)])


def _equates_axes(condition: Condition) -> bool:
    return condition.relation == "==" and all(getattr(side, "name", None) for side in (condition.left, condition.right))

"""What a plan needs of its free axes, merged into the shortest equivalent list."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .dim import MAX_PERIOD, Dim, Size, Undecidable, decide, evaluate, names_in

_LARGEST = 2**62
_SEARCH = 4096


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
        left, right = evaluate(self.left, sizes), evaluate(self.right, sizes)
        if self.relation == "%":
            return left % right in self.remainders
        return left == right if self.relation == "==" else left >= right if self.relation == ">=" else left <= right

    def written(self, rename: Callable[[str], str]) -> str:
        """The condition as a Python expression."""
        left, right = (s.written(rename) if isinstance(s, Dim) else str(s) for s in (self.left, self.right))
        if self.relation != "%":
            return f"{left} {self.relation} {right}"
        left = f"({left})" if isinstance(self.left, Dim) and len(self.left.terms) > 1 else left
        if len(self.remainders) == 1:
            return f"{left} % {right} == {self.remainders[0]}"
        return f"{left} % {right} in {self.remainders}"

    def as_assertion(self, rename: Callable[[str], str]) -> str:
        """Like `written`, but without `in`, which would pin a traced size to its example value."""
        cases = [replace(self, remainders=(remainder,)) for remainder in self.remainders] or [self]
        return " | ".join(f"({case.written(rename)})" for case in cases)

    def __str__(self) -> str:
        return self.written(str)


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
            return bool(period) and self._repeat(name, condition, (period or 1) * condition.right)
        difference = condition.left - condition.right
        if not isinstance(difference, Dim):
            return False
        if direction := difference.direction:
            values, rising = range(1, _LARGEST), lambda n: direction * evaluate(difference, {name: n})
            side = {"==": 0, ">=": direction, "<=": -direction}[condition.relation]
            if side >= 0 and (low := bisect.bisect_left(values, 0, key=rising) + 1) > self.low:
                self.low, self.nodes["low"] = low, condition.nodes
            if side <= 0 and (high := bisect.bisect_right(values, 0, key=rising)) < self.high:
                self.high, self.nodes["high"] = high, condition.nodes
            return True
        period = difference.period
        if period and evaluate(difference, {name: 1}) == evaluate(difference, {name: 1 + period}):
            return self._repeat(name, condition, period)
        return False

    def _repeat(self, name: str, condition: Condition, period: int) -> bool:
        period = math.lcm(period, self.period)
        if period > MAX_PERIOD:
            return False
        kept = {r for r in range(period) if r % self.period in self.remainders and condition.holds({name: r + period})}
        self.period = next(
            p for p in range(1, period + 1) if period % p == 0 and {(r + p) % period for r in kept} == kept
        )
        self.remainders = frozenset(r % self.period for r in kept)
        self.nodes["period"] = tuple(dict.fromkeys((*self.nodes.get("period", ()), *condition.nodes)))
        return True

    def step(self, start: int, direction: int) -> int | None:
        """The first value that fits, from `start` upwards (1) or downwards (-1)."""
        start = max(start, self.low) if direction > 0 else min(start, self.high)
        values = range(start, start + direction * self.period, direction)
        return next((n for n in values if self.low <= n <= self.high and n % self.period in self.remainders), None)

    def nearest(self, value: int) -> int:
        return min(
            filter(None, (self.step(value, -1), self.step(value, 1))), key=lambda n: abs(n - value), default=value
        )

    def conditions(self, name: str) -> list[Condition]:
        axis, first, last = Dim.named(name), self.step(1, 1), self.step(_LARGEST, -1)
        assert first is not None and last is not None
        if first == last:
            return [Condition(axis, "==", first, nodes=tuple(dict.fromkeys(itertools.chain(*self.nodes.values()))))]
        found = []
        if self.period > 1:
            found.append(Condition(axis, "%", self.period, tuple(sorted(self.remainders)), self.nodes["period"]))
        if first != min(r or self.period for r in self.remainders):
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
        text, names = str(condition), condition.names
        if text in self._seen:
            return True
        old = self.ranges.get(names[0], AxisRange())
        new = AxisRange(old.low, old.high, old.period, old.remainders, dict(old.nodes))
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
        return (*(c for name, axis in self.ranges.items() for c in axis.conditions(name)), *others)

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
        usable = [c for c in self.merged() if set(c.names) <= sizes.keys()]
        found: list[dict[str, int]] = []
        for direction in (-1, 1):
            moved = {
                n: self.ranges.get(n, AxisRange()).step(sizes[n], direction) or self.nearest(n, sizes[n]) for n in names
            }
            steps = ({**moved, n: moved[n] + direction * d} for d in range(_SEARCH) for n in names)
            fitting = (t for t in steps if min(t.values()) > 0 and all(c.holds({**sizes, **t}) for c in usable))
            if (trial := next(fitting, None)) and trial not in found:
                found.append(trial)
        return found


def _reduced(conditions: list[Condition]) -> list[Condition]:
    """Without those that say the same as another, or that follow from the equalities. Their nodes pass to the rest."""
    axes: dict[str, Size] = {name: Dim.named(name) for condition in conditions for name in condition.names}
    kept: dict[object, Condition] = {}

    def rank(condition: Condition) -> tuple[bool, bool]:
        return not _equates_axes(condition), condition.relation != "=="

    for condition in sorted(conditions, key=rank):
        try:
            left, right = evaluate(condition.left, axes), evaluate(condition.right, axes)
            relation, gap = condition.relation, right - left if condition.relation == "<=" else left - right
        except Undecidable:
            kept[str(condition)] = condition
            continue
        equality = ("==", min(str(gap), str(-gap)))
        key: object = (str(left), right, condition.remainders) if relation == "%" else equality
        if relation in (">=", "<=") and equality not in kept:
            key = (">=", str(gap))
        if key not in kept and relation != "%" and decide(gap, "==" if relation == "==" else ">=", 0):
            names = set(condition.names)
            key = next((k for k, c in kept.items() if _equates_axes(c) and names & set(c.names)), key)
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

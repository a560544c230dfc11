"""Gather a chain of `view`, `permute` and the like, and write it as one call.

A config always has the batch first, where a module may move it anywhere or fold other axes into it. So a tensor's
axes are kept as groups of *factors* of the last tensor that was computed, and no step is written until an operation
needs the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...tracing.flow import Operation
from .steps import INDEX, Axis, Dimension, Pattern, Several, Size, Slice, Wire, formula, leaves_of, product

RESHAPES = ("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
PERMUTATIONS = ("permute", "transpose", "swapaxes", "swapdims", "t", "T", "mT", "movedim", "moveaxis")
VIEWS = (*RESHAPES, *PERMUTATIONS)
COPIES = ("contiguous", "clone", "to", "type", "type_as", "float", "cpu", "requires_grad")
"""What leaves the values as they are, unless it changes the dtype."""


@dataclass(eq=False)
class Factor:
    number: int
    dimension: Dimension
    size: Size | None
    """How the module's code came by it. `None` if it is whatever remains of its axis."""


Groups = tuple[tuple[Factor, ...], ...]


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]


@dataclass(frozen=True, eq=False)
class View:
    """A recorded tensor, as a rearrangement of a wire."""

    wire: Wire
    source: Groups
    """The factors of each axis of the wire."""
    axes: Groups
    """Those of each axis of the tensor, in the module's own order. An axis that was added, of size 1, has none."""
    batch_axis: int
    """For a tensor that has no batch, an axis is put in front of its own, and this is 0."""
    last_move: Operation | None = None

    @classmethod
    def of(cls, wire: Wire, batch_axis: int) -> View:
        source = tuple(
            (Factor(number, dimension, Axis(wire, axis)),)
            for axis, (number, dimension) in enumerate(zip(wire.shape, wire.dimensions))
        )
        axes = [*source[1:]]
        axes.insert(batch_axis, source[0])
        return cls(wire, source, tuple(axes), batch_axis)

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape(self.axes)

    @property
    def batch_first(self) -> Groups:
        others = self.axes[: self.batch_axis] + self.axes[self.batch_axis + 1 :]
        return (self.axes[self.batch_axis], *others)

    @property
    def is_moved(self) -> bool:
        return self.batch_first != self.source

    @property
    def keeps_order(self) -> bool:
        """Whether each example's values are in the wire's order."""
        ordered = [
            [factor for factor in _factors(side) if factor.number > 1] for side in (self.source, self.batch_first)
        ]
        return ordered[0] == ordered[1] and self.source[0] == self.batch_first[0]

    def size(self, axis: int) -> Size:
        """How the config can work out the size of an axis, from tensors that it already has."""
        return self._size_of(self.axes[axis])

    def _size_of(self, group: Sequence[Factor]) -> Size:
        if tuple(group) in self.source:
            return Axis(self.wire, self.source.index(tuple(group)))
        return product([self._factor_size(factor) for factor in group])

    def _factor_size(self, factor: Factor) -> Size:
        if factor.size is not None:
            return factor.size
        axis, group = next((axis, group) for axis, group in enumerate(self.source) if factor in group)
        if axis == 0:
            return factor.number
        others = [self._factor_size(other) for other in group if other is not factor]
        return formula("//", Axis(self.wire, axis), product(others))

    def permuted(self, order: Sequence[int]) -> View:
        return replace(self, axes=tuple(self.axes[axis] for axis in order), batch_axis=order.index(self.batch_axis))

    def with_new_axis(self, position: int) -> View:
        axes = (*self.axes[:position], (), *self.axes[position:])
        return replace(self, axes=axes, batch_axis=self.batch_axis + int(position <= self.batch_axis))

    def without_axis(self, position: int) -> View:
        """The axis has size 1."""
        dropped = self.axes[position]
        source = tuple(tuple(factor for factor in group if factor not in dropped) for group in self.source)
        axes = self.axes[:position] + self.axes[position + 1 :]
        return replace(self, source=source, axes=axes, batch_axis=self.batch_axis - int(position < self.batch_axis))

    def merged(self, first: int, last: int) -> View:
        group = tuple(factor for axis in self.axes[first : last + 1] for factor in axis)
        axes = (*self.axes[:first], group, *self.axes[last + 1 :])
        batch_axis = self.batch_axis - (min(max(self.batch_axis, first), last) - first)
        return replace(self, axes=axes, batch_axis=batch_axis)

    def reshaped(self, shape: Sequence[int], sizes: Sequence[Size | None], batch_axis: int) -> View | None:
        """`None` if the new axes are not made of whole factors, or if it is not clear which go where."""
        remaining = [factor for group in self.axes for factor in group]
        source = [list(group) for group in self.source]
        axes = []
        for number, size in zip(shape, sizes):
            group: list[Factor] = []
            if number == 1 and remaining and remaining[0].number == 1:
                group.append(remaining.pop(0))
            elif number == 1 and not isinstance(size, int):
                return None  # at another input size it would not be 1, and it could belong to either neighbour
            while (missing := number // _number(group)) > 1:
                factor = remaining.pop(0)
                if factor.number == 1:
                    return None  # likewise
                if missing % factor.number:
                    if factor.number % missing:
                        return None
                    factor, rest = _split(factor, missing, source)
                    remaining.insert(0, rest)
                group.append(factor)
            if len(group) == 1 and group[0].size is None:
                group[0] = _sized(group[0], size, source)
            axes.append(tuple(group))
        if remaining or not set(source[0]).intersection(axes[batch_axis]):
            return None
        view = replace(self, source=tuple(map(tuple, source)), axes=tuple(axes), batch_axis=batch_axis)
        is_solvable = all(sum(factor.size is None for factor in group) <= 1 for group in source)
        has_examples = len(source[0]) == 1 or any(
            factor.size is None for factor in source[0] if factor in axes[batch_axis]
        )
        return view if is_solvable and has_examples else None

    def dimensions(self) -> tuple[Dimension, ...]:
        """Those of the axes with the batch first."""
        found = []
        for group in self.batch_first:
            if group in self.source and group:
                found.append(self.wire.dimensions[self.source.index(group)])
            elif len(group) == 1:
                size = group[0].size
                found.append(size.wire.dimensions[size.index] if isinstance(size, Axis) else group[0].dimension)
            else:
                found.append(Dimension(_merged_letter(group)))
        return tuple(found)

    def call(self) -> Call:
        """The plainest call that makes the tensor, with its batch first, from the wire."""
        left = self.source
        right = self.batch_first
        if left[0] == right[0] and (call := self._keeping_the_batch(left, right)):
            return call
        return self._rearrange(left, right)

    def _keeping_the_batch(self, left: Groups, right: Groups) -> Call | None:
        if all(left) and len(left) == len(right) and set(left) == set(right):
            order = [left.index(group) for group in right]
            moved = [axis for axis, source in enumerate(order) if axis != source]
            if len(moved) == 2:
                return Call("transpose", {"dim0": moved[0], "dim1": moved[1]})
            return Call("permute", {"dims": Several(tuple(order[1:]))})
        if _factors(left) != _factors(right):
            return None
        if len(right) == 2 and len(left) > 2:
            return Call("flatten", {})
        if all(left) and tuple(filter(None, right)) == left:
            parts = [Slice() if group else None for group in right]
            while parts[-1] is not None:
                parts.pop()
            return Call(INDEX, {"key": Several(tuple(parts))})
        if all(right) and tuple(filter(None, left)) == right:
            return Call("squeeze", {"dim": Several(tuple(axis for axis, group in enumerate(left) if not group))})
        if len(left) == 2 and len(right) > 2:
            sizes = [self._factor_size(group[0]) if len(group) == 1 else _number(group) for group in right[1:]]
            omitted = self._omitted(left[1], 1)
            return Call("reshape", {"shape": _with_remainder(sizes, right[1:], omitted)})
        return None

    def _rearrange(self, left: Groups, right: Groups) -> Call:
        left, right = _without_needless_splits(left, right)
        factors = _factors(left)
        given = [
            factor
            for axis, group in enumerate(left)
            for factor in group
            if len(group) > 1 and factor is not self._omitted(group, axis)
        ]
        pattern = Pattern(
            left=tuple(tuple(map(factors.index, group)) for group in left),
            right=tuple(tuple(map(factors.index, group)) for group in right),
            given=tuple(map(factors.index, given)),
            names=tuple(self._names(left)),
        )
        sizes = Several(tuple(factor.number if factor.size is None else factor.size for factor in given))
        return Call("rearrange", {"pattern": pattern, "sizes": sizes})

    def _omitted(self, group: Sequence[Factor], axis: int) -> Factor:
        """The factor of an axis whose size is left to be worked out."""
        if axis == 0:
            return next(factor for factor in group if factor in self.axes[self.batch_axis] and factor.size is None)
        whole = self.wire.dimensions[axis].leader

        def preference(factor: Factor) -> tuple[bool, bool, bool, int]:
            read = [
                leaf.wire.dimensions[leaf.index].leader for leaf in leaves_of(factor.size) if isinstance(leaf, Axis)
            ]
            return factor.size is None, whole in read, bool(read), group.index(factor)

        return max(group, key=preference)

    def _names(self, left: Groups) -> Iterator[str]:
        letters = [factor.dimension.letter for factor in _factors(left)]
        for position, factor in enumerate(_factors(left)):
            if isinstance(factor.size, Axis):
                letters[position] = factor.size.wire.dimensions[factor.size.index].letter
        examples = self._omitted(left[0], 0) if len(left[0]) > 1 else left[0][0]
        for position, factor in enumerate(_factors(left)):
            if factor is examples:
                letters[position] = "b"
            elif letters[position] == "b":
                letters[position] = "n"
        for position, letter in enumerate(letters):
            yield letter if letters.count(letter) == 1 else f"{letter}{letters[: position + 1].count(letter)}"


def _number(group: Sequence[Factor]) -> int:
    return math.prod(factor.number for factor in group)


def _shape(groups: Groups) -> tuple[int, ...]:
    return tuple(map(_number, groups))


def _factors(groups: Groups) -> list[Factor]:
    return [factor for group in groups for factor in group]


def _split(factor: Factor, number: int, source: list[list[Factor]]) -> tuple[Factor, Factor]:
    letter = factor.dimension.letter
    pieces = Factor(number, Dimension(letter), None), Factor(factor.number // number, Dimension(letter), None)
    _substitute(factor, pieces, source)
    return pieces


def _sized(factor: Factor, size: Size | None, source: list[list[Factor]]) -> Factor:
    """A new factor, since earlier views hold the old one."""
    sized = replace(factor, size=size)
    _substitute(factor, [sized], source)
    return sized


def _substitute(factor: Factor, pieces: Sequence[Factor], source: list[list[Factor]]) -> None:
    for group in source:
        if factor in group:
            position = group.index(factor)
            group[position : position + 1] = pieces


def _without_needless_splits(left: Groups, right: Groups) -> tuple[Groups, Groups]:
    """Two factors that stand together on both sides need only one name."""
    for axis, group in enumerate(left):
        for first, second in zip(group, group[1:]):
            if not any((first, second) in zip(other, other[1:]) for other in right):
                continue
            size = None if first.size is None or second.size is None else formula("*", first.size, second.size)
            if axis == 0 and size is None and len(group) > 2:
                continue
            both = Factor(first.number * second.number, first.dimension, size)
            sides = [
                tuple(
                    tuple(both if factor is first else factor for factor in each if factor is not second)
                    for each in side
                )
                for side in (left, right)
            ]
            return _without_needless_splits(*sides)
    return left, right


def _with_remainder(sizes: Sequence[Size], groups: Groups, omitted: Factor) -> Several:
    return Several(tuple(-1 if omitted in group else size for size, group in zip(sizes, groups)))


def _merged_letter(group: Sequence[Factor]) -> str:
    letters = {factor.dimension.letter for factor in group}
    if letters == {"h", "w"}:
        return "t"
    return letters.pop() if len(letters) == 1 else "n"

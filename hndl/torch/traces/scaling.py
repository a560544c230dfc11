"""Tell how the sizes of a run depend on the free axes, by comparing it with runs at other sizes of them."""

from __future__ import annotations

import math
from fractions import Fraction

from ...shapes import Dim, Shape, Size, public
from ...tracing.flow import Flow, Operation, Value
from .runs import Runs


class Scaling:
    """A size that is no simple function of the axes, such as a pooled height, stays the number that it was."""

    def __init__(self, runs: Runs, batch: str | None) -> None:
        self._sizes = runs.main.sizes
        self._batch = batch if batch in runs.others else None
        self._has_values = runs.main.has_values
        self._other_sizes = {name: run.sizes[name] for name, run in runs.others.items()}
        self._twins = {name: _Twins(runs.main.flow, run.flow) for name, run in runs.others.items()}
        self._formulas: dict[tuple[int, ...], Size] = {}
        self._shapes: dict[object, Shape] = {}

    @property
    def batch(self) -> str | None:
        """The name of the batch axis, unless the module runs at only one size of it."""
        return self._batch

    def shape(self, value: Value) -> Shape:
        """Such as `("B", 64, 56, 56)`."""
        others = self._other_shapes(value)
        key = (value.shape, *others)
        if key not in self._shapes:
            self._shapes[key] = tuple(public(self._formula(sizes)) for sizes in zip(value.shape, *others))
        return self._shapes[key]

    def elements(self, value: Value, batch_size: int) -> int:
        """How many values a tensor has at this batch size."""
        count = math.prod(value.shape)
        if self._batch is None:
            return count
        return self._at_batch(count, math.prod(self._shape_at(self._batch, value)), batch_size)

    def macs(self, operation: Operation, batch_size: int) -> Fraction | int:
        """An operation's MACs at this batch size."""
        if self._batch is None or not operation.macs:
            return operation.macs
        twin = self._twins[self._batch].operations.get(operation)
        if twin is None:  # it may be one pass of a loop over the examples
            return Fraction(operation.macs * batch_size, self._sizes[self._batch])
        return self._at_batch(operation.macs, twin.macs, batch_size)

    def _at_batch(self, figure: int, other: int, batch_size: int) -> int:
        assert self._batch
        size = self._sizes[self._batch]
        other_size = self._other_sizes[self._batch]
        power = _power(figure, other, size, other_size)
        if power is not None:
            return figure * batch_size**power // size**power
        return max(0, figure + (other - figure) * (batch_size - size) // (other_size - size))

    def _other_shapes(self, value: Value) -> list[tuple[int, ...]]:
        return [self._shape_at(name, value) for name in self._twins]

    def _shape_at(self, name: str, value: Value) -> tuple[int, ...]:
        """Its shape in the run that has another size of this axis."""
        twin = self._twins[name].values.get(value)
        if twin is not None:
            return twin.shape
        is_computed = value.source == "operation"
        if name == self._batch and is_computed and self._sizes[name] > 1 and value.shape[:1] == (self._sizes[name],):
            return (self._other_sizes[name], *value.shape[1:])
        return value.shape

    def _formula(self, sizes: tuple[int, ...]) -> Size:
        if sizes not in self._formulas:
            self._formulas[sizes] = self._fit(sizes[0], dict(zip(self._twins, sizes[1:])))
        return self._formulas[sizes]

    def _fit(self, size: int, others: dict[str, int]) -> Size:
        """A product of axes, times a number or a sum such as `T + 1`."""
        product: Size = 1
        rest = Fraction(size)
        slopes = {}
        for name, other in others.items():
            power = _power(size, other, self._sizes[name], self._other_sizes[name])
            if power is None:
                slopes[name] = Fraction(other - size, self._other_sizes[name] - self._sizes[name])
            elif power:
                product = product * Dim.named(name) ** power
                rest /= self._sizes[name] ** power
        if not slopes:
            # A share of the batch is exact. One of a height depends on how each layer rounds.
            is_exact = rest.denominator == 1 or all(
                other == size for name, other in others.items() if name != self._batch
            )
            return product * rest.numerator // rest.denominator if is_exact else self._batch_only(size, others)
        slopes = {name: slope * rest / size for name, slope in slopes.items()} if size else {}
        constant = rest - sum(slope * self._sizes[name] for name, slope in slopes.items())
        is_whole = all(number.denominator == 1 for number in (constant, *slopes.values()))
        is_sum = len(slopes) == 1 or set(slopes.values()) == {1}
        if self._has_values or not is_whole or not is_sum:  # with values, a size may follow from the data instead
            return self._batch_only(size, others)
        terms = [Dim.named(name) * int(slope) for name, slope in slopes.items()]
        return product * sum(terms, start=int(constant))

    def _batch_only(self, size: int, others: dict[str, int]) -> Size:
        if self._batch is None or len(others) == 1:
            return size
        return self._fit(size, {self._batch: others[self._batch]})


class _Twins:
    """What another run has in place of each operation and value of a flow, as far as both do the same."""

    def __init__(self, flow: Flow, other: Flow) -> None:
        self.operations: dict[Operation, Operation] = {}
        self.values: dict[Value, Value] = {}
        self._pair(flow.root.inputs, other.root.inputs)
        self._align(flow.operations, other.operations)
        if len(self.operations) < len(flow.operations):
            # A loop over the examples has more passes there, but both runs end alike.
            rest = len(self.operations)
            self._align(flow.operations[rest:][::-1], other.operations[rest:][::-1])
            self._drop_loops(flow, other)
        self._pair(flow.root.outputs, other.root.outputs)

    def _align(self, operations: list[Operation], others: list[Operation]) -> None:
        for operation, twin in zip(operations, others):
            if operation.name != twin.name or operation.place != twin.place:
                return
            self.operations[operation] = twin
            self._pair(operation.outputs, twin.outputs)

    def _drop_loops(self, flow: Flow, other: Flow) -> None:
        """An operation that runs more often there costs more, although each of its calls costs the same."""
        if flow.error or other.error:
            return
        calls: dict[object, int] = {}
        for step, operations in ((1, flow.operations), (-1, other.operations)):
            for operation in operations:
                calls[_site(operation)] = calls.get(_site(operation), 0) + step
        self.operations = {own: twin for own, twin in self.operations.items() if not calls[_site(own)]}

    def _pair(self, values: list[Value], others: list[Value]) -> None:
        for value, twin in zip(values, others):
            if len(value.shape) == len(twin.shape):
                self.values[value] = twin


def _site(operation: Operation) -> object:
    return operation.name, operation.place


def _power(figure: int, other_figure: int, size: int, other_size: int) -> int | None:
    """The power of the axis that a figure is proportional to, if there is one."""
    for power in range(3):
        if figure * other_size**power == other_figure * size**power:
            return power
    return None

"""Read a tensor's sizes while the network is being described, and pass free ones on to layers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

from ..errors import HNDLError, Span
from ..graph import Graph, Ref, SizeRead
from ..shapes import Dim, Size, Undecidable, format_shape, same
from ..supplied import Example
from .tensors import Described, Tensor, Value

_OPERATIONS: dict[str, Callable[[Any, Any], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_MOST_TERMS = 8


class SizesSoFar(Protocol):
    """Solves a graph as it grows. The solver has the implementation, and `api.py` brings the two together."""

    @property
    def has_problems(self) -> bool: ...

    def shape(self, ref: Ref, axes: Iterable[int] | None) -> tuple[Size | None, ...] | None:
        """What is known of a tensor's shape. It is worked out as far as these axes need, or else all of them."""

    def examples(self, refs: Sequence[Ref]) -> Iterator[list[Example]]:
        """These tensors at a few sizes of the free axes. There are none if a size is still open."""


class Unreadable(HNDLError):
    """A size is unknown, perhaps only because of an earlier mistake in the shapes."""


class _Axis(NamedTuple):
    """A free size where it was read."""

    size: Dim
    tensor: Tensor
    shape: tuple[Size | None, ...]


def _on_the_left(symbol: str) -> Callable[[FreeSize, Value], Value]:
    return lambda size, other: NotImplemented if type(other) is Tensor else calculate_free(size, symbol, other)


def _on_the_right(symbol: str) -> Callable[[FreeSize, Value], Value]:
    return lambda size, other: calculate_free(other, symbol, size)


@dataclass(frozen=True, eq=False, repr=False)
class FreeSize(Described):
    """A size that depends on a free axis. A layer that gets one reads it from a tensor each time that it runs."""

    size: Dim
    formula: str
    """With `{}` for each of `axes`."""
    axes: tuple[_Axis, ...]

    @property
    def description(self) -> str:
        return f"the free size {self.size}"

    def __repr__(self) -> str:
        return str(self.size)

    @property
    def is_batch(self) -> bool:
        return same(self.size, self.axes[0].shape[0])

    @property
    def uses_batch(self) -> bool:
        return any(same(axis.size, axis.shape[0]) for axis in self.axes)

    def refuse_test(self, *_: object) -> NoReturn:
        message = f"{self.size} is free, so it cannot be tested: the same layers must suit every size"
        raise HNDLError("E_ARGUMENT", message, help="give the axis a fixed size, or decide by a constant")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, FreeSize) and same(self.size, other.size):
            return True
        self.refuse_test()

    def __index__(self) -> NoReturn:
        raise HNDLError("E_ARGUMENT", f"{self.size} is free, so it is no number yet", help="give the axis a fixed size")

    __hash__ = object.__hash__
    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = refuse_test
    __add__ = _on_the_left("+")
    __sub__ = _on_the_left("-")
    __mul__ = _on_the_left("*")
    __floordiv__ = _on_the_left("//")
    __mod__ = _on_the_left("%")
    __truediv__ = _on_the_left("/")
    __pow__ = _on_the_left("**")
    __radd__ = _on_the_right("+")
    __rsub__ = _on_the_right("-")
    __rmul__ = _on_the_right("*")
    __rtruediv__ = _on_the_right("/")


def calculate_free(left: Value, symbol: str, right: Value) -> FreeSize | int:
    """Arithmetic in which one side at least is a `FreeSize`."""
    sides = (left, right)
    free = [side for side in sides if isinstance(side, FreeSize)]
    axes = tuple(axis for side in free for axis in side.axes)
    formulas = [_operand(side) for side in sides]
    try:
        are_whole = all(type(side) in (int, FreeSize) for side in sides)
        if symbol not in _OPERATIONS or not are_whole or sum(map(len, formulas)) > 16 * _MOST_TERMS:
            raise Undecidable
        size = _OPERATIONS[symbol](*(side.size if isinstance(side, FreeSize) else side for side in sides))
    except (Undecidable, ZeroDivisionError):
        remedy = "a free size allows a few steps of + - * // % with integers; for more, give the axis a fixed size"
        raise HNDLError("E_ARGUMENT", f"this {symbol} cannot be worked out: {free[0]} is free", help=remedy) from None
    if len(axes) > _MOST_TERMS:
        raise HNDLError("E_RESOURCE", "this size has too many free terms", help="give some axes fixed sizes")
    return FreeSize(size, f" {symbol} ".join(formulas), axes) if isinstance(size, Dim) else size


def _operand(value: Value) -> str:
    if not isinstance(value, FreeSize):
        return str(value) if type(value) is int else ""
    return value.formula if value.formula == "{}" else f"({value.formula})"


def common_source(sizes: Sequence[FreeSize]) -> tuple[Tensor, list[str]]:
    """One tensor from which a layer can read all these sizes, and each of them as a text such as `like[2] // 2`."""
    axes = [axis for size in sizes for axis in size.axes]
    for _, tensor, shape in axes:
        if all(_position(axis, shape) is not None for axis in axes):
            texts = [size.formula.format(*(f"like[{_position(axis, shape)}]" for axis in size.axes)) for size in sizes]
            return tensor, texts
    message = "this call gets free sizes that no one tensor has"
    raise HNDLError("E_ARGUMENT", message, help="read them from one tensor's shape, or write -1 for one in reshape")


def _position(axis: _Axis, shape: Sequence[Size | None]) -> int | None:
    return next((index for index, size in enumerate(shape) if same(size, axis.size)), None)


class Shape(Sequence[Value]):
    """`h.shape`. Only the sizes that are asked for need to be known, and each read is noted in the graph."""

    def __init__(self, tensor: Tensor, sizes: SizesSoFar, graph: Graph, span: Span) -> None:
        assert tensor.ref
        self._tensor = tensor
        self._ref = tensor.ref
        self._sizes = sizes
        self._graph = graph
        self._span = span

    def __len__(self) -> int:
        shape = self._sizes.shape(self._ref, ())
        if shape is None:
            raise self._not_fixed("the number of this tensor's axes")
        self._graph.size_reads.append(SizeRead(self._ref, None, len(shape), self._span))
        return len(shape)

    def __iter__(self) -> Iterator[Value]:
        return iter(self[:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return format_shape(self._sizes.shape(self._ref, None))

    def __getitem__(self, position: Any) -> Value:
        rank = len(self)
        if isinstance(position, slice):
            return tuple(self._size(axis) for axis in range(rank)[position])
        if type(position) is not int or not -rank <= position < rank:
            remedy = f"axes count from 0, the batch, to {rank - 1}"
            raise HNDLError("E_ARGUMENT", f"{self} has no axis {position}", help=remedy)
        return self._size(position % rank)

    def _size(self, axis: int) -> int | FreeSize:
        shape = self._sizes.shape(self._ref, [axis]) or ()
        size = shape[axis]
        if size is None:
            raise self._not_fixed(f"axis {axis} of {format_shape(shape)}")
        if isinstance(size, Dim):
            return FreeSize(size, "{}", (_Axis(size, self._tensor, shape),))
        self._graph.size_reads.append(SizeRead(self._ref, axis, size, self._span))
        return size

    def _not_fixed(self, what: str) -> HNDLError:
        kind = Unreadable if self._sizes.has_problems or self._graph.broken else HNDLError
        message = f"the lines above do not fix {what}, and a size that only later lines would fix cannot be read"
        return kind("E_AMBIGUOUS", message, help="write the size on the layer that makes it, or in the input's shape")

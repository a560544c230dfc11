"""How far each unit of a tensor reaches along one axis of the input.

The arrays broadcast to the tensor's shape, so a feature map needs one number for each row, and none for its channels.
Dimensions are counted from the end, as broadcasting does.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...caching import cached_property

Array = NDArray[Any]

_LONGEST_PERIOD = 64
_TOLERANCE = 1e-6
_MOST_UNITS = 2**22


class Unknown(Exception):
    """The field cannot be worked out."""


def check_size(shape: Sequence[int]) -> None:
    """Call this before making an array that may be much larger than those it comes from."""
    if math.prod(shape) > _MOST_UNITS:
        raise Unknown


class Window(NamedTuple):
    """What each output position reads along one dimension. Positions before 0 and past the end are padding."""

    sources: Array
    """`[outputs, taps]` positions of the input."""
    centres: Array
    """Where each output position lies among those of the input."""
    scale: float
    """How many positions of the input lie between two of the output."""
    reads: Array | None = None
    """Which of `sources` count, if not all."""


@dataclass(frozen=True, eq=False)
class Reach:
    first: Array
    """The first pixel that each unit depends on: `-inf` if that is all of them, and `inf` if none."""
    last: Array
    centre: Array
    """Where each unit lies, in pixels, or NaN if nowhere."""
    stride: float | None
    length: int
    """The number of pixels on the input's axis."""
    home: int | None = None
    """The dimension that follows the axis. The arrays cannot show that once it has a size of 1."""

    @classmethod
    def of_input(cls, shape: Sequence[int], dim: int) -> Reach:
        pixels = _along(np.arange(shape[dim], dtype=float), dim, len(shape))
        return cls(pixels, pixels, pixels, stride=1.0, length=shape[dim], home=dim)

    @property
    def is_whole(self) -> bool:
        return bool(self.first.min() == -np.inf)

    @property
    def extent(self) -> int:
        """The most pixels that one unit spans."""
        if self.is_whole:
            return self.length
        return round(max(0, (self.last - self.first).max() + 1))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.first.shape, self.last.shape, self.centre.shape)

    @property
    def contents(self) -> Hashable:
        arrays = [
            (array.shape, hashlib.blake2b(array.tobytes()).digest()) for array in (self.first, self.last, self.centre)
        ]
        return *arrays, self.stride, self.length, self.home

    def follows(self, dim: int) -> bool:
        """Whether the units along a dimension lie at different places on the axis."""
        return dim == self.home or self.shape[dim] > 1

    def follows_only(self, dim: int) -> bool:
        return self.follows(dim) and self.shape[dim] == math.prod(self.shape)

    def moved(self, move: Callable[[Array], Array], home: int | None) -> Reach:
        """After an operation that only moves units, which `move` does to an array."""
        first, last, centre = (_compact(move(array)) for array in (self.first, self.last, self.centre))
        return replace(self, first=first, last=last, centre=centre, home=home)

    def through(self, window: Window, dim: int, is_shared: bool) -> Reach:
        """After a window has slid along a dimension. Padding counts as more input, so no field is cut at the edge.

        With `is_shared`, other axes follow the dimension too, as in a row of patches. Then nothing lies beyond it.
        """
        if not self.follows(dim):
            return self
        pitch = None if is_shared else self.pitch(dim)
        first = self._read(self.first, window, dim, pitch, nothing=np.inf).min(dim)
        last = self._read(self.last, window, dim, pitch, nothing=-np.inf).max(dim)
        if pitch is None:
            nearest = np.clip(window.centres.round().astype(int), 0, self.centre.shape[dim] - 1)
            centre = self.centre.take(nearest, dim)
            stride = _smallest_gap(centre) or self.stride
        else:
            centre = self.centre.take([0], dim) + pitch * _along(window.centres, dim, self.centre.ndim)
            stride = abs(pitch * window.scale)
        return Reach(_compact(first), _compact(last), _compact(centre), stride, self.length, dim)

    def pitch(self, dim: int) -> float | None:
        """The pixels from one position along a dimension to the next, if they lie evenly on average."""
        size = self.centre.shape[dim]
        if size == 1:
            return self.stride if dim == self.home else None
        for period in range(1, min(size, _LONGEST_PERIOD)):
            shifts = _shifts(self.centre, dim, period)
            if np.ptp(shifts) < _TOLERANCE < abs(shifts.flat[0]):
                return float(shifts.flat[0]) / period
        return None

    def _read(self, array: Array, window: Window, dim: int, pitch: float | None, nothing: float) -> Array:
        """The array at each of a window's taps, which take the place of `dim`. Its pattern goes on past its ends."""
        if array.size == 1 and np.isinf(array).all():
            return np.expand_dims(array, dim)
        size = self.shape[dim]
        array = array.repeat(size // array.shape[dim], dim)
        positions = window.sources
        check_size([array.size // size, positions.size])
        shape = positions.shape + (1,) * (-dim - 1)
        is_inside = (positions >= 0) & (positions < size)
        counts = window.reads
        if pitch is None or is_inside.all():
            taps = array.take(positions, dim, mode="clip")
            counts = is_inside if counts is None else counts & is_inside
        else:
            # Before the start the first period repeats, and past the end the last.
            period = _period(array, dim, pitch)
            turns = np.minimum(positions // period, 0) + np.maximum((positions - size) // period + 1, 0)
            taps = array.take(positions - turns * period, dim) + (turns * period * pitch).reshape(shape)
        return taps if counts is None else np.where(counts.reshape(shape), taps, nothing)

    def mixed(self, dims: Sequence[int]) -> Reach:
        """After all units along some dimensions have gone into one. Those dimensions stay, with a size of 1."""
        if not any(map(self.follows, dims)):
            return self
        first = self.first.min(tuple(dims), keepdims=True)
        last = self.last.max(tuple(dims), keepdims=True)
        centre = _compact(np.fmin.reduce(self.centre, tuple(dims), keepdims=True))
        home = None if self.home in dims else self.home
        if centre.size > 1 or home is not None:
            return Reach(first, last, centre, _smallest_gap(centre) or self.stride, self.length, home)
        # One place is left, so there is no stride, and no edge beyond which the pattern could go on.
        first = np.maximum(first, 0)
        last = np.minimum(last, self.length - 1)
        if first.max() == 0 and last.min() == self.length - 1:
            first = np.full_like(centre, -np.inf)
            last = np.full_like(centre, np.inf)
        return Reach(first, last, np.full_like(centre, np.nan), None, self.length)

    def regridded(self) -> Reach:
        """With the stride that its centres show."""
        return replace(self, stride=_smallest_gap(self.centre))


def joined(reaches: Sequence[Reach]) -> Reach:
    """The reach of what is computed from the same unit of each. It lies on the finest of their grids."""
    finest = min(reaches, key=lambda reach: reach.stride or np.inf)
    rank = max(reach.first.ndim for reach in reaches)
    if any(reach.is_whole for reach in reaches):
        first = np.full((1,) * rank, -np.inf)
        last = -first
    else:
        check_size(np.broadcast_shapes(*(reach.shape for reach in reaches)))
        first = functools.reduce(np.minimum, [reach.first for reach in reaches])
        last = functools.reduce(np.maximum, [reach.last for reach in reaches])
    centre = finest.centre.reshape((1,) * (rank - finest.centre.ndim) + finest.centre.shape)
    return replace(finest, first=first, last=last, centre=centre)


def concatenated(reaches: Sequence[Reach | None], dim: int, sizes: Sequence[int]) -> Reach:
    """`None` stands for a part that does not depend on the input, such as a class token."""
    present = [reach for reach in reaches if reach]
    if not any(reach.follows(dim) for reach in present):  # the channels of a pixel count together
        return joined(present)
    common = np.broadcast_shapes(*(_with_size(reach.shape, dim, 1) for reach in present))
    check_size(_with_size(common, dim, sum(sizes)))

    def glued(name: str, nothing: float) -> Array:
        parts = []
        for reach, size in zip(reaches, sizes):
            values = getattr(reach, name) if reach else nothing
            parts.append(np.broadcast_to(values, _with_size(common, dim, size)))
        return _compact(np.concatenate(parts, dim))

    centre = glued("centre", np.nan)
    finest = min(present, key=lambda reach: reach.stride or np.inf)
    return replace(finest, first=glued("first", np.inf), last=glued("last", -np.inf), centre=centre)


def _along(values: Array, dim: int, rank: int) -> Array:
    return values.reshape(_with_size([1] * rank, dim, len(values)))


def _with_size(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    changed = list(shape)
    changed[dim] = size
    return tuple(changed)


def _compact(array: Array) -> Array:
    """Cut each dimension along which nothing changes down to a size of 1."""
    if array.size == max(array.shape, default=1) and array.flat[0] < array.flat[-1]:  # the usual row of a map
        return array
    for dim, size in enumerate(array.shape):
        if size > 1:
            start = array.take([0], dim)
            if ((array == start) | (np.isnan(array) & np.isnan(start))).all():
                array = start
    return array


def _shifts(array: Array, dim: int, period: int) -> Array:
    rows = array.swapaxes(dim, 0)
    with np.errstate(invalid="ignore"):  # a unit that depends on nothing is infinite
        return rows[period:] - rows[:-period]


def _period(array: Array, dim: int, pitch: float) -> int:
    """After how many positions the array repeats itself, moved on by the pitch. Upsampling makes that more than 1."""
    size = array.shape[dim]
    for period in range(1, min(size, _LONGEST_PERIOD)):
        shifts = _shifts(array, dim, period)
        if (np.isnan(shifts) | (abs(shifts - period * pitch) < _TOLERANCE)).all() and not np.isnan(shifts).all():
            return period
    return size


def _smallest_gap(centre: Array) -> float | None:
    places = np.unique(centre[~np.isnan(centre)].round(6))
    return float(np.diff(places).min()) if len(places) > 1 else None

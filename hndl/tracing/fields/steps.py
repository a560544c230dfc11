"""A tensor's field, and the steps that change it. Each step takes the fields of its operands, and then its settings."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...caching import cached_property
from .reach import Array, Reach, Unknown, Window, check_size, concatenated, joined
from .windows import sliding

Shape = tuple[int, ...]
Slide = tuple[int, Callable[..., Window], tuple[Any, ...]]
"""A dimension, one of the functions in `windows`, and its arguments."""


@dataclass(frozen=True, eq=False)
class Field:
    """What the units of a tensor depend on. A tensor that does not depend on the input has `None` in its place."""

    reaches: tuple[Reach, ...]
    """One for each axis of the input but the batch. An unknown field has none."""
    spatial: frozenset[int] = frozenset()
    """The positions of those along which a window has slid so far. That tells them from the channels."""
    unflattened: Shape | None = None
    """For a flattened map, the shape that `reaches` still have. Written out, they would be as large as the map."""

    @cached_property
    def figures(self) -> dict[Hashable, Any]:
        """A cache for what is read off the field, which lives only as long as that does."""
        return {}

    def changed(self, change: Callable[[Reach], Reach]) -> Field:
        reaches = tuple(map(change, self.written_out().reaches))
        return Field(reaches, self.spatial)

    def written_out(self) -> Field:
        shape = self.unflattened
        if shape is None:
            return self
        reaches = tuple(_reshaped(reach, shape, (shape[0], math.prod(shape[1:]))) for reach in self.reaches)
        return Field(reaches, self.spatial)


UNKNOWN = Field(())

_by_contents: weakref.WeakValueDictionary[Hashable, Field] = weakref.WeakValueDictionary()
_large: weakref.WeakKeyDictionary[Field, int] = weakref.WeakKeyDictionary()
_SMALL_BYTES = 2**15


def interned(field: Field) -> Field:
    """One object for equal fields, so that a run of layers that changes nothing finds its steps in the cache."""
    contents = (tuple(reach.contents for reach in field.reaches), field.spatial, field.unflattened)
    known = _by_contents.setdefault(contents, field)
    size = sum(reach.first.nbytes + reach.last.nbytes + reach.centre.nbytes for reach in field.reaches)
    if size > _SMALL_BYTES:
        _large[known] = size
    return known


def bytes_in_use() -> int:
    """Those of the large fields that are alive."""
    return sum(_large.values())


@functools.lru_cache(maxsize=32)
def input_field(shape: Shape) -> Field:
    """Each unit of the input depends on itself."""
    try:
        check_size([max(shape[1:])])
    except Unknown:
        return UNKNOWN
    return Field(tuple(Reach.of_input(shape, dim) for dim in range(1 - len(shape), 0)))


def unknown(fields: Sequence[Field | None]) -> Field:
    raise Unknown


def join(fields: Sequence[Field | None]) -> Field:
    """An elementwise operation."""
    present = [field for field in dict.fromkeys(fields) if field]
    if len(present) == 1:
        return present[0]
    each_axis = zip(*(field.written_out().reaches for field in present))
    return Field(tuple(map(joined, each_axis)), _spatial(present))


def slide(fields: Sequence[Field], slides: Sequence[Slide], is_spatial: bool) -> Field:
    """Windows along some dimensions. With `is_spatial`, they are those of a convolution, a pool or a resizing."""
    field = fields[0].written_out()
    for dim, make_window, arguments in slides:
        followers = [reach for reach in field.reaches if reach.follows(dim)]
        if not followers:
            continue
        along = {axis for axis, reach in enumerate(field.reaches) if is_spatial and reach.follows_only(dim)}
        reaches = field.reaches
        size, *settings = arguments
        is_pointwise = make_window is sliding and settings == [1, 1, 0, 1]
        if not is_pointwise or any(reach.shape[dim] not in (1, size) or size == 1 for reach in reaches):
            check_size([size])
            window = make_window(*arguments)
            reaches = tuple(reach.through(window, dim, is_shared=len(followers) > 1) for reach in reaches)
        field = Field(reaches, field.spatial | along)
    return field


def mix(fields: Sequence[Field], dims: Sequence[int]) -> Field:
    """Every unit along some dimensions goes into one. The dimensions stay."""
    [field] = fields
    if field.unflattened and -2 not in dims:
        others = range(1 - len(field.unflattened), 0)
        pooled = mix([replace(field, unflattened=None)], others)
        return pooled.changed(lambda reach: reach.moved(lambda array: array.reshape(len(array), 1), None))
    if not field.unflattened and not any(reach.follows(dim) for reach in field.reaches for dim in dims):
        return field
    return field.changed(lambda reach: reach.mixed(dims))


def spread(fields: Sequence[Field], dims: Sequence[int]) -> Field:
    """Each unit stays in its place, and reads all the others along some dimensions, as in a softmax."""
    [field] = fields
    if field.unflattened and -2 not in dims:  # what is the same for all units can as well have their old shape
        unflattened = spread([replace(field, unflattened=None)], range(1 - len(field.unflattened), 0))
        return replace(unflattened, unflattened=field.unflattened)
    return join([field, mix(fields, dims)])


def product(fields: Sequence[Field | None]) -> Field:
    """A matrix product."""
    left, right = (field and mix([field], [dim]) for field, dim in zip(fields, (-1, -2)))
    if left and right and any(reach.follows(-2) for reach in left.reaches):
        # These are attention's scores. An array with a number for each pair would show no wider a field.
        right = mix([right], [-1])
    return join([left, right])


def reshape(fields: Sequence[Field], before: Shape, after: Shape) -> Field:
    [field] = fields
    before = field.unflattened or before
    field = replace(field, unflattened=None) if field.unflattened else field
    if before == after:
        return field
    if len(after) == 2 < len(before) and after[0] == before[0]:
        return replace(field, unflattened=before)
    reaches = [_reshaped(reach, before, after) for reach in field.reaches]

    # Channels may have become further rows, as in a pixel shuffle.
    for axis, reach in enumerate(reaches):
        dims = [dim for dim in range(-len(after), 0) if reach.shape[dim] > 1]
        if len(dims) == 1 and sum(other.follows(dims[0]) for other in reaches) == 1:
            reaches[axis] = replace(reach, stride=abs(reach.pitch(dims[0]) or 0) or reach.stride, home=dims[0])
    return Field(tuple(reaches), field.spatial)


def permute(fields: Sequence[Field], order: Sequence[int]) -> Field:
    """`order` counts from the front."""
    rank = len(order)

    def permuted(reach: Reach) -> Reach:
        home = None if reach.home is None else order.index(reach.home + rank) - rank
        return reach.moved(lambda array: array.transpose(order), home)

    return fields[0].changed(permuted)


def broadcast(fields: Sequence[Field], rank: int) -> Field:
    """New dimensions in front."""
    field = fields[0]
    if field.unflattened is None and field.reaches[0].first.ndim == rank:
        return field
    return field.changed(lambda reach: reach.moved(lambda array: np.array(array, ndmin=rank), reach.home))


def select(fields: Sequence[Field], dim: int, index: int) -> Field:
    """One position along a dimension, which goes."""

    def selected(reach: Reach) -> Reach:
        home = None if reach.home == dim else reach.home
        if home is not None and home < dim:
            home += 1
        picked = reach.moved(lambda array: array.take(index if array.shape[dim] > 1 else 0, dim), home)
        return picked.regridded() if reach.follows(dim) else picked

    return fields[0].changed(selected)


def flip(fields: Sequence[Field], dims: Sequence[int]) -> Field:
    return fields[0].changed(lambda reach: reach.moved(lambda array: np.flip(array, tuple(dims)), reach.home))


def tile(fields: Sequence[Field], repeats: Shape) -> Field:
    def tiled(array: Array) -> Array:
        array = np.array(array, ndmin=len(repeats))
        counts = [count if size > 1 else 1 for count, size in zip(repeats, array.shape)]
        check_size([array.size, *counts])
        return np.tile(array, counts)

    return fields[0].changed(lambda reach: reach.moved(tiled, reach.home))


def concatenate(fields: Sequence[Field | None], dim: int, sizes: Sequence[int]) -> Field:
    written = [field and field.written_out() for field in fields]
    present = [field for field in written if field]
    reaches = []
    for axis in range(len(present[0].reaches)):
        reaches.append(concatenated([field.reaches[axis] if field else None for field in written], dim, sizes))
    return Field(tuple(reaches), _spatial(present))


def look_up(fields: Sequence[Field], dims: Sequence[int]) -> Field:
    """Units are picked by indices whose values are not known. That is harmless only among the channels."""
    field = fields[0].written_out()
    if any(reach.follows(dim) for reach in field.reaches for dim in dims):
        raise Unknown
    return field


def _spatial(fields: Sequence[Field]) -> frozenset[int]:
    return frozenset().union(*(field.spatial for field in fields))


def _reshaped(reach: Reach, before: Shape, after: Shape) -> Reach:
    groups = _groups(before, after)

    def move(array: Array) -> Array:
        full: list[int] = []
        new: list[int] = []
        for old_dims, new_dims in groups:
            varies = any(array.shape[dim] > 1 for dim in old_dims)
            full += [before[dim] if varies else 1 for dim in old_dims]
            new += [after[dim] if varies else 1 for dim in new_dims]
        check_size(full)
        return np.broadcast_to(array, full).reshape(new)

    home = reach.home
    keeps_home = home is not None and before[home:] == after[home:]
    return reach.moved(move, home if keeps_home else None)


def _groups(before: Shape, after: Shape) -> list[tuple[range, range]]:
    """The shortest runs of dimensions that hold the same units before and after a reshape."""
    groups = []
    start = 0
    new_start = 0
    for stop in range(1, len(before)):
        units = math.prod(before[:stop])
        new_stop = next((end for end in range(new_start, len(after) + 1) if math.prod(after[:end]) == units), None)
        if new_stop is not None:
            groups.append((range(start, stop), range(new_start, new_stop)))
            start = stop
            new_start = new_stop
    return [*groups, (range(start, len(before)), range(new_start, len(after)))]

"""Find the stride of each feature map: how many pixels of the input image lie between two of its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from ..caching import cached_property
from ..isolation.modes import DispatchMode
from .tensors import first_tensor

aten = torch.ops.aten

_POOLS = (aten.max_pool2d_with_indices, aten.max_pool2d, aten.avg_pool2d)
_MOST_EXTRA_TOKENS = 8
"""Class, distillation and register tokens, which come beside an image's patches."""


class Grid(NamedTuple):
    """The rows and columns of a feature map, and its stride."""

    rows: int
    columns: int
    stride: float

    @property
    def size(self) -> tuple[int, int]:
        return self.rows, self.columns


class StrideTracker(DispatchMode):
    """Run the module inside it, then ask for the grid of any feature map or sequence of patches.

    >>> with StrideTracker((32, 32)) as tracker:
    ...     _ = torch.nn.Conv2d(3, 8, 4, stride=4)(torch.ones(1, 3, 32, 32))
    >>> tracker.grid_of_map((8, 8))
    Grid(rows=8, columns=8, stride=4.0)

    A map is known by its height and width alone, so two of the same size get the stride of the first.

    Args:
        image_size: The input's height and width. With `None`, the input is no image and nothing has a grid.
    """

    def __init__(self, image_size: Sequence[int] | None) -> None:
        super().__init__()
        self._strides: dict[tuple[int, ...], float] = {}
        """By the height and width of the input, and of each output of a convolution or a pool."""
        if image_size is not None:
            self._strides[tuple(image_size)] = 1.0

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        step = _vertical_step(func, args)
        if step is None or args[0].dim() != 4:
            return result
        input_stride = self._strides.get(tuple(args[0].shape[2:]))
        output = first_tensor(result)  # a max pool also returns indices
        if input_stride and output is not None:
            self._strides.setdefault(tuple(output.shape[2:]), input_stride * step)
        return result

    def grid_of_map(self, size: Sequence[int]) -> Grid | None:
        """The grid of a feature map of this height and width. A map of one pixel has none, since it may be pooled."""
        size = tuple(size)
        if size == (1, 1):
            return None
        return next((grid for grid in self._grids if grid.size == size), None)

    def grid_of_tokens(self, tokens: int) -> Grid | None:
        """The grid of the patches in a sequence of this length, which may have a few more tokens."""
        for grid in self._grids[1:]:  # the first is the image itself
            extra = tokens - grid.rows * grid.columns
            if extra == 0:
                return grid
            was_seen = grid.size in self._strides
            if 0 < extra <= _MOST_EXTRA_TOKENS and was_seen and min(grid.size) > 1:
                return grid
        return None

    @cached_property
    def _grids(self) -> list[Grid]:
        """The grids that were seen, then the halvings of the last, which patch merging makes with no convolution."""
        grids = [Grid(rows, columns, stride) for (rows, columns), stride in self._strides.items()]
        while grids and min(grids[-1].size) > 2:
            last = grids[-1]
            grids.append(Grid(math.ceil(last.rows / 2), math.ceil(last.columns / 2), 2 * last.stride))
        return grids


def _vertical_step(func: OpOverload, args: Sequence[Any]) -> float | None:
    """By what a convolution or a pool multiplies the stride of its input. `None` for any other operation."""
    if func.overloadpacket is aten.convolution:
        _x, _weight, _bias, stride, _padding, _dilation, transposed, *_ = args
        return 1 / stride[0] if transposed else stride[0]
    if func.overloadpacket in _POOLS:
        _x, kernel_size, *rest = args
        stride = rest[0] if rest else None
        return (stride or kernel_size)[0]
    return None

"""What a trace does not record: when each submodule starts, the MACs so far, and the strides of feature maps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ....pretrained.backends.backend import Assembly
from ....torch.macs import MacCounter

aten = torch.ops.aten
_POOLS = (aten.max_pool2d_with_indices, aten.max_pool2d, aten.avg_pool2d)
_MOST_EXTRA_TOKENS = 8
"""Class, distillation and register tokens, which come beside an image's patches."""


class Grid(NamedTuple):
    """The rows and columns of a feature map, and how many pixels lie between two of its rows."""

    rows: int
    columns: int
    stride: float


class Watch(MacCounter):
    """Pass `over` to `Checkpoint.watch`."""

    def __init__(self, sizes: Sequence[int], image: bool) -> None:
        super().__init__()
        self._image = {tuple(sizes[-2:]): 1.0} if image else {}
        self._strides = dict(self._image)
        self.started: dict[str, int] = {}
        self.finished: dict[str, int] = {}
        """The MACs of the pass so far, at each submodule's first start and first finish, in those orders."""
        self.parameters: dict[str, int] = {}
        self.total_parameters, self.architecture = 0, ""

    @contextlib.contextmanager
    def over(self, skeleton: Assembly) -> Iterator[None]:
        self.macs, self.complete, self.started, self.finished, self._strides = 0, True, {}, {}, dict(self._image)
        self.total_parameters = sum(parameter.numel() for parameter in skeleton.model.parameters())
        self.architecture = type(skeleton.model).__name__
        for path, module in skeleton.model.get_submodule(skeleton.root).named_modules():
            if path:
                self.parameters[path] = sum(parameter.numel() for parameter in module.parameters())
                module.register_forward_pre_hook(functools.partial(self._note, self.started, path))
                module.register_forward_hook(functools.partial(self._note, self.finished, path))
        with self:
            yield

    def _note(self, record: dict[str, int], path: str, *call: Any) -> None:
        record.setdefault(path, self.macs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, packet = super().__torch_dispatch__(func, types, args, kwargs), func.overloadpacket
        if (packet is aten.convolution or packet in _POOLS) and args[0].dim() == 4:
            if packet is aten.convolution:
                step = 1 / args[3][0] if args[6] else args[3][0]
            else:
                step = (args[2] if len(args) > 2 and args[2] else args[1])[0]
            made = result[0] if isinstance(result, tuple) else result
            if before := self._strides.get(tuple(args[0].shape[2:])):
                self._strides.setdefault(tuple(made.shape[2:]), before * step)
        return result

    @functools.cached_property
    def _grids(self) -> list[Grid]:
        """Those that convolutions and pools made, and the halvings of the last, which merging patches makes."""
        grids = [Grid(rows, columns, stride) for (rows, columns), stride in self._strides.items()]
        while grids and min(grids[-1][:2]) > 2:
            rows, columns, stride = grids[-1]
            grids.append(Grid(-(-rows // 2), -(-columns // 2), 2 * stride))
        return grids

    def grid(self, sizes: Sequence[Any], channels_last: bool) -> Grid | None:
        """Where in the image the entries of a map, or of a sequence of patches, lie. `sizes` leaves out the batch."""
        if len(sizes) == 3:
            plane = tuple(sizes[:2] if channels_last else sizes[1:])
            return next((grid for grid in self._grids if grid[:2] == plane and plane != (1, 1)), None)
        for grid in self._grids[1:] if len(sizes) == 2 else ():
            extra = sizes[0] - grid.rows * grid.columns
            if extra == 0 or (0 < extra <= _MOST_EXTRA_TOKENS and grid[:2] in self._strides and min(grid[:2]) > 1):
                return grid
        return None

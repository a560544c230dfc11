"""Count the bytes that a simulated run holds at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from .cpu_kernels import scratch_bytes, workspace_of_lstm
from .simulation import Simulation
from .storages import ByStorage, bytes_held
from .tensors import all_tensors

_CUDA_BLOCK = 512
"""CUDA's allocator rounds each size up to a multiple of this."""


class AllocationCounter(Simulation):
    """A simulation that counts each storage from the operation that makes it until it is freed.

    >>> with AllocationCounter("cpu") as counter:
    ...     terabyte = torch.zeros(2**38)
    ...     del terabyte
    >>> counter.held, counter.peak
    (0, 1099511627776)

    Args:
        device: `"cpu"` or `"cuda"`, whose allocator and kernels are to be counted.
    """

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self._sizes: ByStorage[int] = ByStorage(on_free=self._free)
        self.held = 0
        self.peak = 0
        """The most that was held, with the kernels' own scratch space, since `restart_peak`."""

    def count(self, tensors: Iterable[torch.Tensor]) -> int:
        """Count those that are not counted yet, and return their bytes."""
        before = self.held
        for tensor in tensors:
            if tensor not in self._sizes and not self.is_twin(tensor):
                size = bytes_held(tensor)
                if self._device == "cuda":
                    size += -size % _CUDA_BLOCK
                self._sizes[tensor] = size
                self.held += size
        self.peak = max(self.peak, self.held)
        return self.held - before

    def size_of(self, tensors: Iterable[torch.Tensor]) -> int:
        """The bytes that were counted for these tensors. A storage that several share counts once."""
        seen: ByStorage[bool] = ByStorage()
        size = 0
        for tensor in tensors:
            if tensor in self._sizes and tensor not in seen:
                seen[tensor] = True
                size += self._sizes[tensor]
        return size

    def restart_peak(self) -> int:
        """Return the peak so far, and look for a new one."""
        peak = self.peak
        self.peak = self.held
        return peak

    def run(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = super().run(func, args, kwargs)
        if func.is_view and func is not torch.ops.aten.lift_fresh.default:
            return result
        if func is torch.ops.aten.mkldnn_rnn_layer.default and args[-1]:  # in training; a fake run leaves it empty
            result = (*result[:3], self.fake([workspace_of_lstm(args[0], result[0])], torch.uint8))
        self.count(all_tensors(result))
        if self._device == "cpu":
            self.peak = max(self.peak, self.held + scratch_bytes(func, args, result))
        return result

    def _free(self, size: int) -> None:
        self.held -= size

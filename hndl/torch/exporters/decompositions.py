"""Other ways to compute the operations that PyTorch's exporters lack, or get right at one size only."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_DOUBLINGS = 20
"""For a free size: enough for a matrix of a million rows, which no memory holds."""


def _bin_counts(output_size: Any, dimensions: int) -> list[tuple[int, int]]:
    """Each axis that an adaptive pool changes, counted from the end, with its number of bins."""
    wanted = [output_size] * dimensions if isinstance(output_size, int) else output_size
    return [(axis, count) for axis, count in enumerate(wanted, -dimensions) if count is not None]


def _averaged(x: torch.Tensor, counts: list[tuple[int, int]]) -> torch.Tensor:
    """Adaptive average pooling, by a matrix for each axis that follows the input's size."""
    for axis, count in counts:
        size = x.shape[axis]
        places = torch.arange(size, device=x.device)[:, None]
        bins = torch.arange(count, device=x.device)
        inside = (((places + 1) * count > bins * size) & (places * count < (bins + 1) * size)).to(x.dtype)
        x = (x.transpose(axis, -1) @ (inside / inside.sum(0))).transpose(axis, -1)
    return x


def _adaptive_average(x: torch.Tensor, output_size: Any) -> Any:
    """The exporter fixes the bins at the traced size."""
    counts = _bin_counts(output_size, 2)
    if all(isinstance(size, int) for size in x.shape[-2:]) or counts == [(-2, 1), (-1, 1)]:
        return NotImplemented
    return _averaged(x, counts)


def _adaptive_average_3d(x: torch.Tensor, output_size: Any) -> torch.Tensor:
    """The exporter has no such pool."""
    return _averaged(x, _bin_counts(output_size, 3))


def _adaptive_maximum(dimensions: int, x: torch.Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """The exporter has no such pool. Each bin is looked up at one length, a shorter one repeating its last value."""
    if return_indices:
        return NotImplemented
    for axis, count in _bin_counts(output_size, dimensions):
        size = x.shape[axis]
        bins = torch.arange(count, device=x.device)[:, None]
        first = bins * size // count
        last = ((bins + 1) * size - 1) // count
        places = torch.minimum(first + torch.arange(size // count + 2, device=x.device), last)
        x = x.transpose(axis, -1)[..., places].amax(-1).transpose(axis, -1)
    return x


def _solve_triangular(
    a: torch.Tensor, b: torch.Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """ONNX has no solver. Each step inverts diagonal blocks of twice the size, from the inverses of their halves."""
    if upper or not left or not unitriangular:
        return NotImplemented
    size = a.shape[-1]
    places = torch.arange(size, device=a.device)
    inverse = (places[:, None] == places).to(a.dtype)
    for _ in range((size - 1).bit_length() if isinstance(size, int) else _DOUBLINGS):
        corner = (places[:, None] == places + 1) & (places % 2 == 0)
        inverse = inverse - inverse @ torch.where(corner, a, 0) @ inverse
        places = places // 2
    return inverse @ b


def _attention(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Its strides depend on the kernel, which the exporter chooses again after a later reshape has become a view."""
    return F.scaled_dot_product_attention(*args, **kwargs).clone(memory_format=torch.contiguous_format)


def _chunk(x: torch.Tensor, chunks: int, dim: int = 0) -> Any:
    """The exporter cannot split an axis whose size is free."""
    if isinstance(size := x.shape[dim], int):
        return NotImplemented
    step = (size + chunks - 1) // chunks
    return tuple(torch.ops.aten.slice(x, dim, part * step, (part + 1) * step) for part in range(chunks))


_REWRITES: dict[Any, Callable[..., Any]] = {
    F.adaptive_avg_pool2d: _adaptive_average,
    F.adaptive_avg_pool3d: _adaptive_average_3d,
    F.adaptive_max_pool2d: functools.partial(_adaptive_maximum, 2),
    F.adaptive_max_pool3d: functools.partial(_adaptive_maximum, 3),
    torch.linalg.solve_triangular: _solve_triangular,
    F.scaled_dot_product_attention: _attention,
    torch.Tensor.chunk: _chunk,
}


class ForOnnx(TorchFunctionMode):
    """Inside, calls are replaced by their rewrites. One that returns `NotImplemented` leaves the call as it is."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _REWRITES:
            result = _REWRITES[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return func(*args, **kwargs)


@contextlib.contextmanager
def recurrent_layers_as_loops() -> Iterator[None]:
    """Otherwise tracing unrolls an LSTM or GRU, and so fixes its length. Older releases of PyTorch can only do that."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, AttributeError):
            patches = importlib.import_module("torch.export._patches")
            stack.enter_context(patches.register_lstm_while_loop_decomposition())
            stack.enter_context(patches.register_gru_while_loop_decomposition())
        yield


def sizes_may_be_one() -> contextlib.AbstractContextManager[Any]:
    """Otherwise a program refuses every input at which a feature map shrinks to one pixel."""
    config = importlib.import_module("torch.fx.experimental._config")
    known = hasattr(config, "backed_size_oblivious")
    return config.patch(backed_size_oblivious=True) if known else contextlib.nullcontext()

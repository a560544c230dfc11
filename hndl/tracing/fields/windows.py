"""What the outputs of a convolution, a pool or a resizing read, along one dimension. `size` is the output's."""

from __future__ import annotations

import numpy as np

from .reach import Window, check_size

_RADIUS = {"linear": 1, "cubic": 2}


def sliding(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Window:
    """A convolution or a pool. With a kernel of 1 it is also a slice, a padding or a shift."""
    check_size([size, kernel])
    starts = np.arange(size) * stride - padding
    sources = starts[:, None] + np.arange(kernel) * dilation
    return Window(sources, centres=starts + (kernel - 1) * dilation / 2, scale=stride)


def transposed(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Window:
    """A transposed convolution: an output reads the inputs that one of the taps would carry to it."""
    check_size([size, kernel])
    places = np.arange(size) + padding
    sources, misses = np.divmod(places[:, None] - np.arange(kernel) * dilation, stride)
    centres = (places - (kernel - 1) * dilation / 2) / stride
    return Window(sources, centres, scale=1 / stride, reads=misses == 0)


def adaptive(size: int, input_size: int) -> Window:
    """An adaptive pool."""
    places = np.arange(size, dtype=np.int64)  # NumPy 1 has 32 bits on Windows, which these products can pass
    starts = places * input_size // size
    stops = -(-(places + 1) * input_size // size)
    sources = starts[:, None] + np.arange((stops - starts).max())
    scale = input_size / size
    return Window(sources, (places + 0.5) * scale - 0.5, scale, reads=sources < stops[:, None])


def resizing(size: int, scale: float, mode: str, align_corners: bool, antialias: bool) -> Window:
    """`interpolate`, in the mode `nearest`, `nearest_exact`, `linear` or `cubic`."""
    places = np.arange(size)
    centres = places * scale if align_corners else (places + 0.5) * scale - 0.5
    if mode not in _RADIUS:
        exact = places if mode == "nearest" else places + 0.5
        nearest = np.floor(exact.astype(np.float32) * np.float32(scale))  # as PyTorch rounds
        return Window(nearest.astype(int)[:, None], centres, scale)
    stretch = max(scale, 1) if antialias else 1
    radius = _RADIUS[mode] * stretch
    sources = np.floor(centres - radius).astype(int)[:, None] + np.arange(int(2 * radius) + 2)
    distances = abs(sources - centres[:, None]) / stretch
    # Both kernels are 0 at each whole distance but 0, so an output that lies on an input reads only that one.
    is_zero = (abs(distances - distances.round()) < 1e-9) & (distances > 0.5)
    return Window(sources, centres, scale, reads=(distances < _RADIUS[mode]) & ~is_zero)

"""What the maximum and average pools share, in one to three dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import Advice, Arg, NodeView
from ._relations import as_written, family_advice, image, per_axis, window

SHAPE_TEXT = "`out = (in + 2*padding - kernel_size) // stride + 1` on each pooled axis; `ceil_mode` rounds up instead."


def arguments(dimensions: int, *, average: bool = False) -> dict[str, Arg]:
    kind = {1: int, 2: "pair", 3: "triple"}[dimensions]
    args = {
        "kernel_size": Arg(kind, min=1, known_as=("pool_size", "window_shape", "kernel"), help="Size of the window."),
        "stride": Arg(
            kind, 0, min=0, positional=False, known_as=("strides",), help="Step of the window; 0 is the kernel size."
        ),
        "padding": Arg(kind, 0, min=0, positional=False, help="Added on each side; at most half the kernel size."),
    }
    if average:
        args["count_include_pad"] = Arg(bool, True, positional=False, help="Count the padding's zeros in the average.")
    return args | {"ceil_mode": Arg(bool, False, positional=False, help="Keep a last window that is not full.")}


def steps(kernel_size: Any, stride: Any) -> Any:
    """The stride, with each 0 replaced by the kernel's size."""
    if isinstance(stride, tuple):
        return tuple(step or size for size, step in zip(kernel_size, stride))
    return stride or kernel_size


class AveragePool(nn.Module):
    """The constructor of the average pools. It stands before PyTorch's class among their bases."""

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, count_include_pad: bool, ceil_mode: bool) -> None:
        super().__init__(
            kernel_size, steps(kernel_size, stride), padding, count_include_pad=count_include_pad, ceil_mode=ceil_mode
        )


def _windows(kernel_size: Any, stride: Any, padding: Any) -> list[tuple[int, int, int]]:
    """The size, stride and padding on each axis."""
    return list(zip(per_axis(kernel_size, 1), per_axis(steps(kernel_size, stride), 1), per_axis(padding, 1)))


def _declared(args: Mapping[str, Any]) -> list[tuple[int, int, int]]:
    return _windows(args["kernel_size"], args["stride"], args["padding"])


def validate(args: Mapping[str, Any]) -> None:
    if any(padding > size // 2 for size, _, padding in _declared(args)):
        most = as_written([size // 2 for size, _, _ in _declared(args)])
        raise ValueError(f"padding is more than half the window, so some would hold no input; it can be at most {most}")


def relation(s: NodeView) -> None:
    image(s)
    for axis, (size, stride, padding) in enumerate(_declared(s.args), 2):
        window(s, axis, size, stride, padding, ceil_mode=s.args["ceil_mode"])


def advice(s: NodeView) -> Iterator[Advice]:
    found = _declared(s.args)
    yield from family_advice(s)
    if s.rank("x") != len(found) + 2:
        return
    sizes = (s.shape("x") or ())[2:]
    # Rounding up would make the pooling of a single value resolve, but it would do nothing.
    pointless = all(isinstance(size, int) and size == 1 for size in sizes)
    if not s.args["ceil_mode"] and not pointless and any(stride > 1 for _, stride, _ in found):
        yield Advice(f"give {s.alias} ceil_mode=True, to round its sizes up", arguments={"ceil_mode": True})
    keeping = [(size - 1) // 2 for size, _, _ in found]
    if not pointless and keeping != [padding for _, _, padding in found]:
        yield Advice(f"give {s.alias} padding={as_written(keeping)}", arguments={"padding": as_written(keeping)})
    if s.failed and any(isinstance(n, int) and n + 2 * padding < size for n, (size, _, padding) in zip(sizes, found)):
        yield Advice("pool fewer times, or start from a larger input")


def reference(module: Any) -> Callable[..., torch.Tensor]:
    """Visit the windows one at a time."""

    def spans(length: int, size: int, stride: int, padding: int) -> list[tuple[int, int]]:
        """Where each window starts and ends on one axis. The padding lies below 0 and from `length` on."""
        rounded = math.ceil if module.ceil_mode else math.floor
        count = rounded((length + 2 * padding - size) / stride) + 1
        starts = [start for start in range(-padding, count * stride - padding, stride) if start < length]
        return [(start, min(start + size, length + padding)) for start in starts]

    def pool(x: torch.Tensor, box: tuple[tuple[int, int], ...]) -> torch.Tensor:
        inside = [slice(max(start, 0), end) for start, end in box]
        values = x[(slice(None), slice(None), *inside)].flatten(2)
        if not hasattr(module, "count_include_pad"):
            return values.max(2).values
        if module.count_include_pad:
            return values.sum(2) / math.prod(end - start for start, end in box)
        return values.mean(2)

    def run(x: torch.Tensor) -> torch.Tensor:
        windows = _windows(module.kernel_size, module.stride, module.padding)
        axes = [spans(length, *settings) for length, settings in zip(x.shape[2:], windows)]
        return torch.stack([pool(x, box) for box in itertools.product(*axes)], 2).unflatten(2, list(map(len, axes)))

    return run

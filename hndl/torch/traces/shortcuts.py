"""The results of the commonest layers on the meta device, where PyTorch works out their shapes slowly, in Python.

`faults.layers` has checked each call before it comes here. A shortcut gives `None` for any but the ordinary case.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...tracing.functions import FunctionCall
from ...tracing.meta import META

RECURRENT = frozenset(["lstm", "gru", "rnn_tanh", "rnn_relu"])


class Shortcut(NamedTuple):
    result: Any
    macs: int = 0


def per_axis(setting: int | Sequence[int], axes: int) -> tuple[int, ...]:
    """A convolution's or a pool's setting, which may have one value for all axes."""
    values = (setting,) if isinstance(setting, int) else tuple(setting)
    return values * axes if len(values) == 1 else values


def recurrent_macs(call: FunctionCall) -> int:
    """Each step of each example meets each weight matrix once."""
    weights = next(argument for argument in reversed(call.args) if isinstance(argument, list | tuple))
    steps = call.args[0].shape[:-1].numel()
    return steps * sum(weight.numel() for weight in weights if weight.dim() == 2)


def _empty(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    with torch._C._DisableTorchDispatch():  # the counter would take longer than the operation
        return torch.empty(shape, dtype=like.dtype, device=META)


def _is_plain(x: object) -> bool:
    """Whether it is laid out as a new tensor is. The layout of a result decides whether `view` works on it."""
    if not isinstance(x, torch.Tensor) or torch._C._functorch.is_functorch_wrapped_tensor(x):
        return False
    return x.is_floating_point() and x.is_contiguous()


def _linear(call: FunctionCall) -> Shortcut | None:
    x = call.argument(0, "input")
    weight = call.argument(1, "weight")
    bias = call.argument(2, "bias")
    if not _is_plain(x) or weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return Shortcut(_empty(x, (*x.shape[:-1], weight.shape[0])), x.numel() * weight.shape[0])


def _convolution(call: FunctionCall) -> Shortcut | None:
    x = call.argument(0, "input")
    weight = call.argument(1, "weight")
    bias = call.argument(2, "bias")
    padding = call.argument(4, "padding", 0)
    if not _is_plain(x) or x.dim() != weight.dim() or isinstance(padding, str):
        return None
    axes = x.dim() - 2
    strides = per_axis(call.argument(3, "stride", 1), axes)
    paddings = per_axis(padding, axes)
    dilations = per_axis(call.argument(5, "dilation", 1), axes)
    are_usual = len(strides) == len(paddings) == len(dilations) == axes and min(*strides, *dilations) > 0
    if not are_usual or min(paddings) < 0 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    sizes = []
    for size, kernel, stride, pad, dilation in zip(x.shape[2:], weight.shape[2:], strides, paddings, dilations):
        sizes.append((size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1)
    return Shortcut(_empty(x, (x.shape[0], weight.shape[0], *sizes)), x.shape[0] * math.prod(sizes) * weight.numel())


def _same_shape(call: FunctionCall) -> Shortcut | None:
    x = call.argument(0, "input")
    if not _is_plain(x) or "out" in call.kwargs:
        return None
    if call.kwargs.get("inplace") or call.function.__name__.endswith("_"):
        torch.autograd.graph.increment_version(x)
        return Shortcut(x)
    return Shortcut(_empty(x, x.shape))


def _normalization(call: FunctionCall) -> Shortcut | None:
    """Only the functions of `torch.nn.functional` were checked. Those of `torch` order their arguments otherwise."""
    return _same_shape(call) if call.function.__module__ == "torch.nn.functional" else None


def _sum(call: FunctionCall) -> Shortcut | None:
    if len(call.args) != 2 or call.kwargs or not all(map(_is_plain, call.args)):
        return None
    first, second = call.args
    if first.shape != second.shape or first.dtype != second.dtype:
        return None
    if call.function.__name__ in ("add_", "__iadd__"):
        torch.autograd.graph.increment_version(first)
        return Shortcut(first)
    return Shortcut(_empty(first, first.shape))


def _recurrent(call: FunctionCall) -> Shortcut | None:
    """On the meta device PyTorch would go through the steps one by one."""
    if len(call.args) != 9:
        return None
    x, state = call.args[:2]
    is_packed = isinstance(call.args[3], list | tuple)
    if is_packed:
        state = call.args[2]
    states = state if isinstance(state, list | tuple) else [state]
    is_bidirectional = call.args[8 if is_packed else 7]
    width = states[0].shape[-1] * (2 if is_bidirectional else 1)
    if not is_packed and call.args[8]:  # with batch_first, the result is a transposed view
        output = _empty(x, (x.shape[1], x.shape[0], width)).transpose(0, 1)
    else:
        output = _empty(x, (*x.shape[:-1], width))
    return Shortcut((output, *(_empty(x, each.shape) for each in states)), recurrent_macs(call))


def _grouped_product(call: FunctionCall) -> Shortcut | None:
    """A mixture of experts multiplies each row by one expert's matrix. The meta device takes only half precision."""
    rows, matrices = call.args[:2] if len(call.args) > 1 else (None, None)
    if rows is None or matrices is None or (rows.dim(), matrices.dim()) != (2, 3):
        return None
    if rows.shape[1] != matrices.shape[1] or rows.dtype != matrices.dtype or call.kwargs.get("out_dtype"):
        return None
    return Shortcut(_empty(rows, (len(rows), matrices.shape[2])), rows.numel() * matrices.shape[2])


SHORTCUTS: dict[str, Callable[[FunctionCall], Shortcut | None]] = {
    "linear": _linear,
    "grouped_mm": _grouped_product,
    "add": _sum,
    "iadd": _sum,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _convolution),
    **dict.fromkeys(["batch_norm", "layer_norm", "group_norm"], _normalization),
    **dict.fromkeys(["relu", "silu", "gelu", "hardswish", "sigmoid", "tanh"], _same_shape),
    **dict.fromkeys(RECURRENT, _recurrent),
}

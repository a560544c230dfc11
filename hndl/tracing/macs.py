"""Count the multiply-accumulates (MACs) of the matrix products and convolutions that run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils.flop_counter import flop_registry

from ..isolation.modes import DispatchMode

aten = torch.ops.aten

_MISSING_FORMULAS: dict[object, Callable[..., int]] = {
    aten.mv: lambda matrix, vector: matrix.numel(),
    aten.addmv: lambda bias, matrix, vector, *rest: matrix.numel(),
    aten.dot: lambda a, b: a.numel(),
    aten.addbmm: lambda bias, a, b, *rest: a.numel() * b.shape[-1],
}
"""The MACs of the products that PyTorch's own table lacks."""

_FUSED_PRODUCTS = ("_trilinear", "_cdist", "_euclidean_dist", "rnn", "attention", "transformer", "_mm", "addmm", "conv")
"""A kernel that has one of these in its name computes products, so without a formula the count is incomplete."""

_PYTORCH_NAMESPACES = ("aten", "prim", "prims")
_SHAPE_KEEPING = {aten.relu.default, aten.gelu.default, aten.silu.default}
_ELEMENTWISE_PAIRS = {aten.add.Tensor, aten.mul.Tensor}


class MacCounter(DispatchMode):
    """A context manager that counts the MACs of what this thread runs.

    >>> with MacCounter() as counter:
    ...     _ = torch.ones(2, 3) @ torch.ones(3, 5)
    >>> counter.macs, counter.complete
    (30, True)

    It uses the formulas of PyTorch's `FlopCounterMode`. Unlike that, it adds no global module hooks, and it tells
    when a kernel had no formula.
    """

    def __init__(self, keeps_kernels: bool = False) -> None:
        super().__init__()
        self.kernels: list[tuple[OpOverload, Any, Any, Any]] = []
        """With `keeps_kernels`: each call, with its arguments and its result, from which receptive fields follow."""
        self._keeps_kernels = keeps_kernels
        self.macs = 0
        self.complete = True
        """False once a kernel has run whose products could not be counted."""

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = self._counted(func, args, kwargs)
        if self._keeps_kernels:
            self.kernels.append((func, args, kwargs, result))
        return result

    def _counted(self, func: OpOverload, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        operation = func.overloadpacket
        if operation in flop_registry:
            flops = flop_registry[operation](*args, **kwargs, out_val=result)
            self.macs += flops // 2
        elif operation in _MISSING_FORMULAS:
            self.macs += _MISSING_FORMULAS[operation](*args)
        elif _may_hide_products(func):
            self.complete = False
        return result


def _may_hide_products(func: OpOverload) -> bool:
    if func.namespace not in _PYTORCH_NAMESPACES:
        return True
    name = func.overloadpacket.__name__.replace("convert", "")  # which is no "conv"
    name = name.replace("upsample_trilinear", "")  # which only interpolates
    return any(word in name for word in _FUSED_PRODUCTS)


class FastMacCounter(MacCounter):
    """For a module in eval mode on the meta device, whose inputs are known to fit it.

    PyTorch works out the shapes of convolutions, linear layers, batch norms, sums and common activations in Python,
    which takes longer than all the rest of a layer. This class does it instead, without checking their arguments.
    """

    def _counted(self, func: OpOverload, args: Any, kwargs: Any) -> Any:
        if func in _SHAPE_KEEPING and _is_plain_meta(args[0]):
            return _empty(args[0], args[0].shape)
        if func in _ELEMENTWISE_PAIRS and _are_plain_meta(args) and args[0].shape == args[1].shape:
            return _empty(args[0], args[0].shape)
        if func is aten.addmm.default and _are_plain_meta(args[:2]) and args[2].dtype == args[1].dtype:
            _bias, x, weight = args
            self.macs += x.shape[0] * weight.numel()
            return _empty(x, (x.shape[0], weight.shape[1]))
        if func is aten.native_batch_norm.default and _is_plain_meta(args[0]):
            x = args[0]
            return _empty(x, x.shape), _empty(x, (0,)), _empty(x, (0,))  # eval mode saves no mean and variance
        if func is aten.convolution.default and args[0].is_meta:
            x, weight, _bias, stride, padding, dilation, transposed, *_ = args
            if not transposed:
                sizes = _convolved_sizes(x, weight, stride=stride, padding=padding, dilation=dilation)
                self.macs += x.shape[0] * math.prod(sizes) * weight.numel()
                return _empty(x, (x.shape[0], weight.shape[0], *sizes))
        return super()._counted(func, args, kwargs)


def _is_plain_meta(x: torch.Tensor) -> bool:
    return x.is_meta and x.is_floating_point() and x.is_contiguous()


def _are_plain_meta(operands: Sequence[object]) -> bool:
    """Whether they are all such tensors, and of one dtype. An operand may also be a number."""
    tensors = [operand for operand in operands if isinstance(operand, torch.Tensor) and _is_plain_meta(operand)]
    return len(tensors) == len(operands) and len({tensor.dtype for tensor in tensors}) == 1


def _empty(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return torch.empty(shape, dtype=like.dtype, device="meta")  # in a third of the time of `new_empty`


def _convolved_sizes(
    x: torch.Tensor, weight: torch.Tensor, *, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    """The spatial sizes of a convolution's output. A setting may have one value for all axes."""
    settings = zip(itertools.cycle(stride), itertools.cycle(padding), itertools.cycle(dilation))
    sizes = []
    for size, kernel, (step, pad, spacing) in zip(x.shape[2:], weight.shape[2:], settings):
        span = spacing * (kernel - 1) + 1
        sizes.append((size + 2 * pad - span) // step + 1)
    return sizes

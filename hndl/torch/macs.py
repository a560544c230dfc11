"""Count multiply-accumulates by running a module on the meta device, so that no operator needs a formula."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import flop_registry

from ..isolation.modes import DispatchMode
from ..isolation.silence import warnings_ignored
from .freezing import in_eval_mode
from .runtime.codegen import in_port_order
from .state.construct import META
from .state.inventory import Recipe, specimen

aten = torch.ops.aten

# Products that PyTorch's own table lacks.
_PRODUCTS: dict[Any, Any] = {
    aten.mv: lambda matrix, vector: matrix.numel(),
    aten.addmv: lambda bias, matrix, vector, *rest: matrix.numel(),
    aten.dot: lambda a, b: a.numel(),
    aten.addbmm: lambda bias, a, b, *rest: a.numel() * b.shape[-1],
}
_OPAQUE = ("_trilinear", "_cdist", "_euclidean_dist", "rnn", "attention", "transformer", "_mm", "conv")
_BATCH_NORM = aten.native_batch_norm.default
_SHAPE_KEEPING = {_BATCH_NORM, aten.relu.default, aten.gelu.default, aten.silu.default}


class Run(NamedTuple):
    macs: int | None
    output_shapes: tuple[tuple[int, ...], ...] | None


class MacCounter(DispatchMode):
    """`FlopCounterMode` without its global module hooks, and honest about kernels that it cannot see into."""

    def __init__(self) -> None:
        super().__init__()
        self.macs, self.complete = 0, True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, packet = func(*args, **(kwargs or {})), func.overloadpacket
        if packet in flop_registry:
            self.macs += flop_registry[packet](*args, **(kwargs or {}), out_val=result) // 2
        elif packet in _PRODUCTS:
            self.macs += _PRODUCTS[packet](*args)
        elif func.namespace not in ("aten", "prim", "prims") or any(
            word in packet.__name__.replace("convert", "") for word in _OPAQUE
        ):
            self.complete = False
        return result


class _MetaCounter(MacCounter):
    """PyTorch works out these common results' shapes in Python, which takes longer than all the rest of a layer."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SHAPE_KEEPING and args[0].is_meta and args[0].is_floating_point() and args[0].is_contiguous():
            result = args[0].new_empty(args[0].shape)
            return (result, result.new_empty(0), result.new_empty(0)) if func is _BATCH_NORM else result
        if func is aten.convolution.default and args[0].is_meta and not args[6]:
            return self._convolve(*args[:6])
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _convolve(self, x: Any, weight: Any, bias: Any, *settings: Sequence[int]) -> torch.Tensor:
        per_axis = (itertools.cycle(setting) for setting in settings)
        sizes = [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(x.shape[2:], weight.shape[2:], *per_axis)
        ]
        self.macs += x.shape[0] * math.prod(sizes) * weight.numel()
        return x.new_empty(x.shape[0], weight.shape[0], *sizes)


@functools.lru_cache(maxsize=4096)
def measure(recipe: Recipe, shapes: tuple[tuple[int, ...], ...]) -> Run:
    """Run a node on inputs of these shapes. What cannot run without data comes back as unknown."""
    node, operator = recipe.node, recipe.operator
    try:
        module = specimen(recipe)
        given = {
            port: torch.empty(shape, dtype=getattr(torch, node.input_dtypes[port] or ""), device=META)
            for port, shape in zip(node.inputs, shapes)
        }
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            recipe.apart(),
            # A built-in's module may be cached and in use on another thread. A custom one may hold the user's own.
            contextlib.nullcontext(module.eval()) if operator.builtin else in_eval_mode(module),
            warnings_ignored(),
            (_MetaCounter if operator.builtin else MacCounter)() as counter,
        ):
            result = module(*(given.get(port) for port in operator.input_ports(node.args)))
        outputs = in_port_order(result, tuple(node.output_shapes)) if operator.returns_tuple(node.args) else (result,)
        return Run(counter.macs if counter.complete else None, tuple(tuple(output.shape) for output in outputs))
    except Exception:  # any operator's forward may need real values, in any number of ways
        return Run(None, None)

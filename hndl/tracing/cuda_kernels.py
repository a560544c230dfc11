"""Make fake CPU tensors take the memory that they would on CUDA.

Fake CUDA tensors would not do: their backward pass, autocast and the choice of an attention kernel need a GPU.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from .functions import FunctionCall, FunctionWatcher

_HALVES = (torch.float16, torch.bfloat16)

_AUTOCAST_TO_FLOAT32 = {
    *("layer_norm", "group_norm", "rms_norm", "softmax", "log_softmax", "softmin", "softplus", "interpolate"),
    *("sum", "prod", "cumsum", "cumprod", "logsumexp", "norm", "normalize", "renorm", "cosine_similarity"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "reciprocal", "rsqrt"),
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv"),
}
"""What CUDA's autocast runs in float32, and the CPU's leaves as it is."""

_CALL_OTHERS = (F.multi_head_attention_forward, torch.autograd.backward)
"""These call functions that must be seen too. The backward pass does so where it recomputes."""


class LikeCuda(FunctionWatcher):
    """Stands in for the functions that keep other tensors on CUDA: attention, dropout, and some under autocast."""

    def handle(self, call: FunctionCall) -> object:
        if call.function in _CALL_OTHERS:
            with self:
                return _without_overrides(call.function)(*call.args, **call.kwargs)
        name = call.name
        if name == "scaled_dot_product_attention":
            return _attention(call)
        if call.function is F.dropout:
            return _dropout(call)
        if name in _AUTOCAST_TO_FLOAT32 and torch.is_autocast_enabled("cpu"):
            return _in_float32(call)
        return call.run()


def _without_overrides(function: Any) -> Callable[..., Any]:
    """A copy of a function of PyTorch's that runs its own body, where the original would ask the mode again."""
    names = {**function.__globals__, "has_torch_function": lambda tensors: False}
    copied = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copied.__kwdefaults__ = function.__kwdefaults__
    return copied


def _in_float32(call: FunctionCall) -> object:
    x = call.args[0] if call.args else None
    is_in_place = call.function.__name__.rstrip("_") == call.name != call.function.__name__
    if not isinstance(x, torch.Tensor) or x.dtype not in _HALVES or is_in_place or call.kwargs.get("dtype"):
        return call.run()
    return call.function(x.float(), *call.args[1:], **call.kwargs)


def _dropout(call: FunctionCall) -> object:
    """CUDA keeps a mask of booleans, and the CPU one of floats."""
    rate = call.argument(1, "p", 0.5)
    if not call.argument(2, "training", True) or call.argument(3, "inplace") or not 0 < rate < 1:
        return call.run()
    return torch.native_dropout(call.argument(0, "input"), rate, True)[0]


def _attention(call: FunctionCall) -> object:
    """Unlike the CPU's, CUDA's fused kernels also take dropout, a mask that trains, and values of another width."""
    query, key, value = (call.argument(position, name) for position, name in enumerate(["query", "key", "value"]))
    mask = call.argument(3, "attn_mask")
    dtype = query.dtype
    if torch.is_autocast_enabled("cpu") and dtype != torch.float64:
        dtype = torch.get_autocast_dtype("cpu")
    if not _can_fuse(query, key, value, dtype, has_mask=mask is not None):
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=dtype)
        options = {"enable_gqa": call.kwargs.get("enable_gqa", False)}
        rate = call.argument(4, "dropout_p", 0.0)
        causal = call.argument(5, "is_causal", False)
        return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, rate, causal, **options)[0]
    bias = None if mask is None else mask.to(dtype)
    return _FusedAttention.apply(query.to(dtype), key.to(dtype), value.to(dtype), bias)


def _can_fuse(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dtype: torch.dtype, has_mask: bool) -> bool:
    """Whether flash attention or the memory-efficient kernel takes these, on a card from Ampere on."""
    if query.dim() != 4 or dtype == torch.float64:
        return False
    width = query.shape[-1]
    if dtype in _HALVES and not has_mask and width == value.shape[-1] <= 256:
        return True
    alignment = 8 if dtype in _HALVES else 4
    return query.shape[1] == key.shape[1] and width % alignment == 0 and value.shape[-1] % alignment == 0


class _FusedAttention(torch.autograd.Function):
    """It keeps its inputs, its output and one number for each query, but no scores."""

    @staticmethod
    def forward(context: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: Any) -> torch.Tensor:
        batch, heads, length, _ = query.shape
        output = query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)
        log_sums = query.new_empty(batch, heads, length, dtype=torch.float32)
        context.save_for_backward(query, key, value, bias, output, log_sums)
        return output

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        query, key, value, bias, _, log_sums = context.saved_tensors
        bias_gradient = None
        if context.needs_input_grad[3]:
            bias_gradient = query.new_empty(*log_sums.shape, key.shape[2])
        return torch.empty_like(query), torch.empty_like(key), torch.empty_like(value), bias_gradient

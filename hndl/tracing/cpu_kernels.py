"""The memory that the CPU's kernels take for themselves while they run, which no dispatch mode sees.

The formulas follow what PyTorch's profiler records. `python -m benchmarks memory` checks them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

aten = torch.ops.aten

_CHANNEL_BLOCK = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
"""oneDNN copies a feature map into a layout whose channels come in blocks of this many."""
_MOST_UNBLOCKED_CHANNELS = 3
"""It reads an image as it is."""
_FLOAT = 4
"""The bytes of the numbers that it sums in, also in half precision."""

_NEED_CONTIGUOUS_INPUTS = {
    aten.native_layer_norm.default,
    aten.native_layer_norm_backward.default,
    aten._softmax.default,
    aten._softmax_backward_data.default,
    aten._log_softmax.default,
    aten._log_softmax_backward_data.default,
}
_PRODUCTS = {aten.mm.default, aten.addmm.default}


def scratch_bytes(func: OpOverload, args: Sequence[Any], result: Any) -> int:
    """The most that an operation holds beyond its arguments and its results."""
    if func is aten.convolution.default:
        x, weight, _bias, *settings = args
        return _Convolution(x, weight, result, settings).forward_scratch()
    if func is aten.convolution_backward.default:
        gradient, x, weight, _bias_sizes, *settings, wanted = args
        return _Convolution(x, weight, gradient, settings).backward_scratch(*wanted[:2])
    if func in _NEED_CONTIGUOUS_INPUTS:
        return sum(item.nbytes for item in args if isinstance(item, torch.Tensor) and not item.is_contiguous())
    if func in _PRODUCTS:
        return sum(matrix.nbytes for matrix in args[-2:] if matrix.layout == torch.strided and 1 not in matrix.stride())
    if func is aten.native_batch_norm_backward.default and result[0] is not None:
        return result[0].nbytes
    if func in (aten.mkldnn_rnn_layer.default, aten.mkldnn_rnn_layer_backward.default):
        is_inference = func is aten.mkldnn_rnn_layer.default and not args[-1]
        return _lstm_scratch(args[0], args[1], args[2], is_inference)
    if func is aten._transformer_encoder_layer_fwd.default:
        return _encoder_layer_scratch(x=args[0], heads=args[2], hidden=args[14].shape[0])
    if func is aten._native_multi_head_attention.default:
        return _attention_scratch(x=args[0], heads=args[4])
    return 0


def workspace_of_lstm(x: torch.Tensor, output: torch.Tensor) -> int:
    """What oneDNN keeps of one layer and direction for the backward pass: the gates, and states with gradients."""
    steps, batch, hidden = output.shape
    width = max(hidden, x.shape[-1])
    values = 5 * steps * hidden + (steps + 1) * 2 * (width + hidden)
    gradients = (steps + 1) * (4 * width + 2 * hidden)
    return batch * (values * x.element_size() + gradients * _FLOAT)


def _lstm_scratch(x: torch.Tensor, from_input: torch.Tensor, from_state: torch.Tensor, is_inference: bool) -> int:
    """A copy of both weights, and the gates of every step. In inference an input wider than the state adds to that."""
    steps, batch, width = x.shape
    hidden = from_state.shape[1]
    extra = max(0, 2 * (width - hidden)) if is_inference else 0
    return from_input.nbytes + from_state.nbytes + steps * batch * (4 * hidden + extra) * _FLOAT


def _attention_scratch(x: torch.Tensor, heads: int) -> int:
    """The fast path of `nn.MultiheadAttention` holds the queries, keys and values, and the scores."""
    batch, length, _ = x.shape
    scores = batch * heads * length * length * x.element_size()
    return max(5 * x.nbytes, 2 * x.nbytes + scores)


def _encoder_layer_scratch(x: torch.Tensor, heads: int, hidden: int) -> int:
    return max(_attention_scratch(x, heads), x.nbytes + x.nbytes // x.shape[-1] * hidden)


class _Convolution(NamedTuple):
    x: torch.Tensor
    weight: torch.Tensor
    y: torch.Tensor
    """The output, or its gradient."""
    settings: Sequence[Any]
    """Stride, padding, dilation, whether it is transposed, output padding and groups."""

    def forward_scratch(self) -> int:
        copies = self._copies(self.x)
        if not self._uses_onednn():
            return copies + self._columns()
        if self._is_channels_last():
            return copies + 2 * self.weight.nbytes
        blocked_y = _blocked(self.y)
        while_computing = self._blocked_x() + self.weight.nbytes + blocked_y - self.y.nbytes
        while_copying_back = blocked_y + (self.y.nbytes if self.settings[3] else 0)
        return copies + max(while_computing, while_copying_back)

    def backward_scratch(self, for_input: bool, for_weight: bool) -> int:
        copies = self._copies(self.x) + self._copies(self.y)
        if not self._uses_onednn():
            return copies + self._columns()
        if self._is_channels_last():
            return copies + 2 * self.weight.nbytes
        # The gradient of the input is made first, and then that of the weight.
        peaks = [0]
        x_gradient = self.x.nbytes if for_input else 0
        weight_gradient = self.weight.nbytes if for_weight else 0
        if for_input:
            is_strided = max(self.settings[0]) > 1 and not self.settings[3]
            peaks.append(_blocked(self.y) + self.weight.nbytes + _blocked(self.x))
            peaks.append(_blocked(self.x) + x_gradient * (2 if is_strided else 1))
        if for_weight:
            peaks.append(x_gradient + _blocked(self.y) + self._blocked_x() + weight_gradient)
            peaks.append(x_gradient + 2 * weight_gradient)
        return copies + max(0, max(peaks) - x_gradient - weight_gradient)

    def _uses_onednn(self) -> bool:
        stride, padding, dilation, transposed, output_padding, groups = self.settings
        backend = torch._C._select_conv_backend(
            self.x, self.weight, None, stride, padding, dilation, transposed, output_padding, groups
        )
        # Python has no name for oneDNN's transposed convolution.
        return backend.name.startswith("Mkldnn") or (transposed and not backend.name.startswith(("Slow", "Empty")))

    def _is_channels_last(self) -> bool:
        return _is_channels_last(self.x) or _is_channels_last(self.weight)

    def _copies(self, tensor: torch.Tensor) -> int:
        """A tensor that is not in the layout that the kernel works in is copied."""
        fits = _is_channels_last(tensor) if self._is_channels_last() else tensor.is_contiguous()
        return 0 if fits else tensor.nbytes

    def _blocked_x(self) -> int:
        return 0 if self.x.shape[1] <= _MOST_UNBLOCKED_CHANNELS else _blocked(self.x)

    def _columns(self) -> int:
        """PyTorch's own kernels copy out each window, and then multiply matrices."""
        stride, padding, dilation, transposed, *_ = self.settings
        window = math.prod(self.weight.shape[1:])
        is_pointwise = window == self.weight.shape[1] and max(stride) == 1 and max(padding) == 0
        if is_pointwise:
            return 0
        places = math.prod((self.x if transposed else self.y).shape[2:])
        examples_at_once = 1 if max(dilation) > 1 else len(self.x)
        return examples_at_once * places * window * self.x.element_size()


def _is_channels_last(tensor: torch.Tensor) -> bool:
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=layout)


def _blocked(feature_map: torch.Tensor) -> int:
    channels = feature_map.shape[1]
    return feature_map.nbytes // max(channels, 1) * (channels + -channels % _CHANNEL_BLOCK)

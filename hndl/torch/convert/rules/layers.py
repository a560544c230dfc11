"""Convolutions, pooling, embeddings and activations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional as F

from ....tracing.flow import Operation, Value
from ..steps import Axis, Dimension, Several, Unsayable, Weight, Wire
from ..traced_sizes import TracedSize
from ..translator import Rule, Translator
from .operands import along_axis, one_or_each, required_weight, short_axis, tensor_of, weight_of

SUFFIXES = {3: "1d", 4: "", 5: "3d"}
_SPATIAL_LETTERS = {3: "t", 4: "hw", 5: "zhw"}


def spatial_letters(wire: Wire) -> dict[int, str]:
    return dict(enumerate(_SPATIAL_LETTERS[wire.rank], 2))


def _image(t: Translator, operation: Operation, spatial_axes: int) -> Wire:
    x = t.image(tensor_of(operation), operation)
    if x.rank != spatial_axes + 2:
        raise Unsayable(f"calls {operation.name} on a tensor with no channel axis")
    return x


def with_bias(t: Translator, wire: Wire, bias: Value | None, axis: int) -> Wire:
    """Add a bias that is not simply a parameter, and so is no part of the layer."""
    if bias is None or weight_of(bias) or t.number(bias) == 0:
        return wire
    return t.emit("+", [wire, along_axis(t, bias, wire, axis)])


def _convolution(t: Translator, operation: Operation) -> None:
    kernel = operation.argument(1, "weight")
    bias = operation.argument(2, "bias")
    weights = {"weight": required_weight(t, kernel, operation)}
    if bias_weight := weight_of(bias):
        weights["bias"] = bias_weight
    x = _image(t, operation, len(kernel.shape) - 2)
    shape = operation.result.shape
    is_transposed = "transpose" in operation.name
    groups = int(operation.argument(6, "groups", 1))
    arguments = {
        "out_channels": shape[1],
        "kernel_size": one_or_each(kernel.shape[2:]),
        "stride": one_or_each(operation.argument(3, "stride", 1)),
        "padding": one_or_each(operation.argument(4, "padding", 0)),
        "dilation": one_or_each(operation.argument(7 if is_transposed else 5, "dilation", 1)),
        "groups": groups,
        "bias": "bias" in weights,
    }
    if is_transposed:
        arguments["output_padding"] = one_or_each(operation.argument(5, "output_padding", 0))
    sets = {1: "c"} | {axis: letter for axis, letter in spatial_letters(x).items() if arguments["stride"] != 1}
    if groups == x.shape[1] > 1:
        arguments["groups"] = "depthwise"
        arguments["out_channels"] = None
        if shape[1] == groups:
            del sets[1]
        else:
            arguments["out_channels"] = shape[1]
    op = ("deconv" if is_transposed else "conv") + SUFFIXES[x.rank]
    wire = t.emit(op, [x], arguments, shape=shape, sets=sets, weights=weights)
    t.give(with_bias(t, wire, bias, 1), operation.result)


def _pool(t: Translator, operation: Operation) -> None:
    kind, _, rest = operation.name.partition("_pool")
    x = _image(t, operation, int(rest[0]))
    written = operation.argument(1, "kernel_size")
    kernel = one_or_each(written)
    stride = one_or_each(operation.argument(2, "stride") or kernel)
    padding = one_or_each(operation.argument(3, "padding", 0))
    sizes = written if isinstance(written, tuple | list) else [written]
    if (
        all(isinstance(size, TracedSize) for size in sizes)
        and set(operation.outputs[0].shape[2:]) == {1}
        and not padding
    ):
        t.finish(operation, f"adaptive_{kind}_pool{SUFFIXES[x.rank]}", [x], {"output_size": 1}, sets=spatial_letters(x))
        return
    arguments = {"kernel_size": kernel, "stride": 0 if stride == kernel else stride, "padding": padding}
    if kind == "max":
        arguments["ceil_mode"] = bool(operation.argument(5, "ceil_mode", False))
        if one_or_each(operation.argument(4, "dilation", 1)) != 1:
            raise Unsayable("pools with a dilation")
    else:
        arguments["ceil_mode"] = bool(operation.argument(4, "ceil_mode", False))
        arguments["count_include_pad"] = bool(operation.argument(5, "count_include_pad", True)) or not (
            padding or arguments["ceil_mode"]
        )
    sets = spatial_letters(x) if stride != 1 else {}
    t.finish(operation, f"{kind}_pool{SUFFIXES[x.rank]}", [x], arguments, sets=sets)


def _adaptive_pool(t: Translator, operation: Operation) -> None:
    name, _, rest = operation.name.partition("_pool")
    x = _image(t, operation, int(rest[0]))
    size = one_or_each(operation.outputs[0].shape[2:])
    written = operation.argument(1, "output_size")
    if isinstance(written, tuple | list) and None in written:  # such an axis keeps its size
        size = Several(tuple(Axis(x, axis) if each is None else int(each) for axis, each in enumerate(written, 2)))
    t.finish(operation, f"{name}_pool{SUFFIXES[x.rank]}", [x], {"output_size": size}, sets=spatial_letters(x))


def embed(t: Translator, ids: Value, table: tuple[int, ...], weight: Weight, padding_idx: Any = None) -> Wire:
    wire = t.cast(t.wire(ids), torch.int64)
    arguments = {
        "num_embeddings": table[0],
        "dim": table[1],
        "padding_idx": "none" if padding_idx is None else padding_idx,
    }
    return t.emit(
        "embedding",
        [wire],
        arguments,
        shape=(*wire.shape, table[1]),
        dtype=torch.float32,
        dimensions=[*wire.dimensions, Dimension("d")],
        weights={"weight": weight},
    )


def _embedding(t: Translator, operation: Operation) -> None:
    has_options = operation.argument(3, "max_norm") or operation.argument(5, "scale_grad_by_freq")
    if operation.function is not F.embedding or has_options or operation.argument(6, "sparse"):
        raise Unsayable("calls embedding with options that the operator lacks")
    table = operation.argument(1, "weight")
    weight = required_weight(t, table, operation)
    wire = embed(t, operation.argument(0, "input"), table.shape, weight, operation.argument(2, "padding_idx"))
    t.give(wire, operation.result)


def _elementwise(op: str, settings: Mapping[str, Any] | None = None) -> Rule:
    """`settings` has the default of each further argument, in PyTorch's order and under its name."""

    def rule(t: Translator, operation: Operation) -> None:
        arguments = {
            name: type(default)(operation.argument(position, name, default))
            for position, (name, default) in enumerate((settings or {}).items(), 1)
        }
        t.finish(operation, op, [t.cast(t.wire(tensor_of(operation)), operation.result.dtype)], arguments)

    return rule


def _clamp(t: Translator, operation: Operation) -> None:
    if operation.name == "hardtanh":
        bounds = [operation.argument(1, "min_val", -1), operation.argument(2, "max_val", 1)]
    elif operation.name == "clamp_max":
        bounds = [None, operation.argument(1, "max")]
    else:
        bounds = [operation.argument(1, "min"), operation.argument(2, "max")]
    clamp(t, operation, tensor_of(operation), *bounds)


def clamp(t: Translator, operation: Operation, x: Value, lowest: Any, highest: Any) -> None:
    low = t.number(-torch.inf if lowest is None else lowest)
    high = t.number(torch.inf if highest is None else highest)
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        raise Unsayable("clamps between tensors")
    wire = t.cast(t.wire(x), torch.float32)
    wire = t.emit("relu6", [wire]) if (low, high) == (0, 6) else t.emit("clamp", [wire], {"min": low, "max": high})
    t.give(t.cast_back(wire, operation.result.dtype), operation.result)


def _prelu(t: Translator, operation: Operation) -> None:
    slopes = operation.argument(1, "weight")
    weights = {"weight": required_weight(t, slopes, operation)}
    x = t.image(tensor_of(operation), operation)
    t.finish(operation, "prelu", [x], {"per_channel": slopes.shape not in ((), (1,))}, weights=weights)


def _along_an_axis(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    dim = operation.argument(1, "dim", operation.kwargs.get("axis", -1 if operation.name == "glu" else None))
    if dim is None:
        dim = 0 if len(x.shape) in (0, 1, 3) else 1  # PyTorch's old default
    wire = t.cast(t.wire(x), operation.result.dtype)
    axis = t.axis(x, dim, operation)
    t.finish(operation, operation.name, [wire], {"dim": -1 if axis == wire.rank - 1 else short_axis(wire, axis)})


def _shuffle_pixels(t: Translator, operation: Operation) -> None:
    name = "upscale_factor" if operation.name == "pixel_shuffle" else "downscale_factor"
    t.finish(operation, operation.name, [_image(t, operation, 2)], {name: int(operation.argument(1, name))})


def _grid_sample(t: Translator, operation: Operation) -> None:
    arguments = {
        "mode": operation.argument(2, "mode", "bilinear"),
        "padding_mode": operation.argument(3, "padding_mode", "zeros"),
        "align_corners": bool(operation.argument(4, "align_corners")),
    }
    inputs = [t.image(value, operation) for value in operation.inputs]
    t.finish(operation, "grid_sample", inputs, arguments, sets={2: "h", 3: "w"})


_PLAIN = ("relu", "relu6", "selu", "silu", "mish", "sigmoid", "tanh", "hardsigmoid", "hardswish")
_MATHS = ("exp", "log", "sqrt", "rsqrt", "abs", "sin", "cos")

RULES: dict[str, Rule] = {
    **{f"conv{axes}d": _convolution for axes in "123"},
    **{f"conv_transpose{axes}d": _convolution for axes in "123"},
    **{f"{kind}_pool{axes}d": _pool for kind in ("avg", "max") for axes in "123"},
    **{f"adaptive_{kind}_pool{axes}d": _adaptive_pool for kind in ("avg", "max") for axes in "123"},
    **{name: _elementwise(name) for name in (*_PLAIN, *_MATHS)},
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max", "hardtanh"), _clamp),
    **dict.fromkeys(("softmax", "log_softmax", "cumsum", "glu"), _along_an_axis),
    **dict.fromkeys(("pixel_shuffle", "pixel_unshuffle"), _shuffle_pixels),
    "gelu": _elementwise("gelu", {"approximate": "none"}),
    "elu": _elementwise("elu", {"alpha": 1.0}),
    "leaky_relu": _elementwise("leaky_relu", {"negative_slope": 0.01}),
    "softplus": _elementwise("softplus", {"beta": 1.0, "threshold": 20.0}),
    "prelu": _prelu,
    "embedding": _embedding,
    "grid_sample": _grid_sample,
}

"""The faults of attention and of recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ....text import count
from ....tracing.flow import Operation, Scope, Value, values_in
from .fault import Axis, DTypeOf, Fault, Scene, Setting, Tensor, dtype_word, values

_BATCH_FIRST = "if the batch comes first in its input, make the layer with batch_first=True"


def _dot_product_attention(operation: Operation, scene: Scene) -> Fault | None:
    query = operation.argument(0, "query")
    key = operation.argument(1, "key")
    value = operation.argument(2, "value")
    mask = operation.argument(3, "attn_mask")
    if not values(query, key, value) or min(len(each.shape) for each in (query, key, value)) < 2:
        return None
    if query.shape[-1] != key.shape[-1]:
        message = f"{scene.layer} gets queries of width {query.shape[-1]}, but keys of width {key.shape[-1]}"
        return Fault("E_CONSTRAINT", message, (Axis(query, -1), Axis(key, -1)), "project both to the same width")
    if key.shape[-2] != value.shape[-2]:
        message = f"{scene.layer} gets {count(key.shape[-2], 'key')}, but {count(value.shape[-2], 'value')}"
        return Fault("E_CONSTRAINT", message, (Axis(key, -2), Axis(value, -2)), "compute both from the same sequence")
    for other in (key, value):
        for axis in range(-min(len(query.shape), len(other.shape)), -2):
            is_grouped = axis == -3 and operation.kwargs.get("enable_gqa")
            if (
                not is_grouped
                and query.shape[axis] != other.shape[axis]
                and 1 not in (query.shape[axis], other.shape[axis])
            ):
                sizes = f"{scene.size(query, axis)} and {scene.size(other, axis)}"
                both = f"{scene.shape(query)} and {scene.shape(other)}"
                message = f"{scene.layer} gets {both}, whose leading axes differ: {sizes}"
                remedy = "give both the axes [B, heads, T, width]; with fewer heads for the keys, pass enable_gqa=True"
                return Fault("E_CONSTRAINT", message, (Axis(query, axis), Axis(other, axis)), remedy)
    if not values(mask):
        return None
    scores = [Axis(query, axis) for axis in range(-len(query.shape), -1)] + [Axis(key, -2)]
    for axis in range(-min(len(mask.shape), len(scores)), 0):
        if mask.shape[axis] not in (1, scores[axis].size):
            shape = f"[{', '.join(scene.size(*each) for each in scores)}]"
            sizes = f"{scene.size(mask, axis)} and {scene.size(*scores[axis])}"
            message = f"{scene.layer} gets the mask {scene.shape(mask)} for the scores {shape}, which differ: {sizes}"
            remedy = "a mask is [queries, keys]; one for padding, [B, keys], needs more axes: mask[:, None, None, :]"
            return Fault("E_CONSTRAINT", message, (Axis(mask, axis), scores[axis]), remedy)
    return _mask_dtype(mask, scene)


def _mask_dtype(mask: Value, scene: Scene) -> Fault | None:
    if mask.dtype == torch.bool or mask.dtype.is_floating_point:
        return None
    message = f"{scene.layer} takes a mask of bool or of floats, but gets {dtype_word(mask.dtype)}"
    return Fault("E_DTYPE", message, (DTypeOf(mask),), "convert it first, with mask.bool() or mask == 0")


def multi_head_attention(scope: Scope, scene: Scene) -> Fault | None:
    """It goes by the module's arguments, because the function gets them transposed and with the masks converted."""
    module: Any = scope.module
    names = ("query", "key", "value", "key_padding_mask", "need_weights", "attn_mask")
    given = dict(zip(names, scope.args)) | dict(scope.kwargs)
    query, key, value = (given.get(name) for name in names[:3])
    if not isinstance(query, Value) or not isinstance(key, Value) or not isinstance(value, Value):
        return None
    for x in (query, key, value):
        if len(x.shape) not in (2, 3) or len(x.shape) != len(query.shape):
            message = f"{scene.layer} takes 3 axes, but gets {len(x.shape)}, {scene.shape(x)}"
            return Fault(
                "E_CONSTRAINT", message, (Tensor(x),), "make tokens of an image with x.flatten(2).transpose(1, 2)"
            )
    for x, noun, name in ((query, "queries", "embed_dim"), (key, "keys", "kdim"), (value, "values", "vdim")):
        if x.shape[-1] != getattr(module, name):
            own = Setting(scope, name)
            message = f"{scene.layer} takes {noun} of width {getattr(module, name)}, but gets {x.shape[-1]}"
            return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), change=(own, x.shape[-1]))
    is_batched = len(query.shape) == 3
    time = 1 if module.batch_first and is_batched else 0
    layout = "" if module.batch_first else _BATCH_FIRST
    if is_batched and query.shape[1 - time] != key.shape[1 - time]:
        sizes = f"{scene.size(query, 1 - time)} and {scene.size(key, 1 - time)}"
        message = f"{scene.layer} reads axis {1 - time} as the batch, and its queries and keys differ there: {sizes}"
        return Fault(
            "E_CONSTRAINT", message, (Axis(query, 1 - time), Axis(key, 1 - time)), layout or "give both one batch"
        )
    if key.shape[time] != value.shape[time]:
        message = f"{scene.layer} gets {count(key.shape[time], 'key')}, but {count(value.shape[time], 'value')}"
        return Fault(
            "E_CONSTRAINT", message, (Axis(key, time), Axis(value, time)), "compute both from the same sequence"
        )
    padding = [Axis(key, 1 - time), Axis(key, time)] if is_batched else [Axis(key, 0)]
    for name, axes in (("key_padding_mask", padding), ("attn_mask", [Axis(query, time), Axis(key, time)])):
        mask = given.get(name)
        if not isinstance(mask, Value):
            continue
        wanted = tuple(axis.size for axis in axes)
        shape = f"[{', '.join(scene.size(*axis) for axis in axes)}]"
        is_by_head = name == "attn_mask" and len(mask.shape) == 3
        if is_by_head:
            wanted = ((query.shape[1 - time] if is_batched else 1) * module.num_heads, *wanted)
            shape = f"{shape}, or one of those for each example and head"
        if mask.shape != wanted:
            message = f"{scene.layer} takes {name} of {shape}, but gets {scene.shape(mask)}"
            remedy = "key_padding_mask is [B, keys], and attn_mask is [queries, keys]"
            return Fault("E_CONSTRAINT", message, (Tensor(mask), axes[-1]), "; ".join(filter(None, (layout, remedy))))
        if fault := _mask_dtype(mask, scene):
            return fault
    return None


def recurrent(scope: Scope, scene: Scene) -> Fault | None:
    module = scope.module
    if not scope.args or not isinstance(scope.args[0], Value):  # it may be a packed sequence
        return None
    x, *states = scope.inputs
    is_cell = isinstance(module, nn.RNNCellBase)
    if len(x.shape) not in ((1, 2) if is_cell else (2, 3)):
        message = f"{scene.layer} takes {2 if is_cell else 3} axes, but gets {len(x.shape)}, {scene.shape(x)}"
        return Fault("E_CONSTRAINT", message, (Tensor(x),), "put all the features of a step into the last axis")
    if x.shape[-1] != module.input_size:
        own = Setting(scope, "input_size")
        message = f"{scene.layer} takes {module.input_size} features, but gets {x.shape[-1]}"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), change=(own, x.shape[-1]))
    weight = next(module.parameters())
    if x.dtype != weight.dtype:
        message = f"{scene.layer} has {dtype_word(weight.dtype)} weights, but gets {dtype_word(x.dtype)}"
        return Fault("E_DTYPE", message, (DTypeOf(x),), f"convert its input, with x.to({weight.dtype})")
    if not isinstance(module, nn.RNNBase) or len(x.shape) != 3:
        return None
    batch = 0 if module.batch_first else 1
    layers = module.num_layers * (2 if module.bidirectional else 1)
    for state, width in zip(values_in(states), (module.proj_size or module.hidden_size, module.hidden_size)):
        if state.shape != (layers, x.shape[batch], width):
            wanted = f"[{layers}, {scene.size(x, batch)}, {width}]"
            message = f"{scene.layer} takes a state of {wanted}, but gets {scene.shape(state)}"
            remedy = f"a state is [layers × directions, batch, hidden_size], with the batch from x.size({batch})"
            if not module.batch_first:
                remedy += f"; {_BATCH_FIRST}"
            return Fault("E_CONSTRAINT", message, (Tensor(state),), remedy)
    return None


CHECKS: dict[str, Callable[[Operation, Scene], Fault | None]] = {"scaled_dot_product_attention": _dot_product_attention}

"""The faults of linear maps, convolutions, normalizations and embeddings, and of dtypes that do not go together."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import torch

from ....text import count
from ....tracing.flow import Operation, Value, values_in
from ..shortcuts import RECURRENT, per_axis
from .fault import Axis, Cause, DTypeOf, Fault, Scene, Setting, Tensor, dtype_word, setting, values

_HALF = (torch.float16, torch.bfloat16)
_LAYOUTS = {1: "[B, C, L]", 2: "[B, C, H, W]", 3: "[B, C, D, H, W]"}


class Refused(RuntimeError):
    """The CPU would refuse an operation that the meta device accepts."""


def check_layer(operation: Operation, id_ranges: Mapping[Value, tuple[int, int]]) -> bool:
    """Whether an operation that is about to run has a fault."""
    check = CHECKS.get(operation.name)
    return check is not None and check(operation, Scene(id_ranges=id_ranges)) is not None


def _linear(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    weight = operation.argument(1, "weight")
    if not values(x, weight) or not x.shape or not weight.shape:
        return None
    wanted = weight.shape[-1]
    got = x.shape[-1]
    if wanted == got:
        return _weight_dtype(x, weight, scene)
    own = setting(operation, "in_features", weight, -1)
    message = f"{scene.layer} takes {count(wanted, 'feature')}, but gets {got:,}"
    flat = math.prod(x.shape[1:])
    if len(x.shape) > 2 and flat == wanted:
        remedy = f"it reads only the last axis of {scene.shape(x)}: flatten the others into it first, with x.flatten(1)"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy)
    if len(x.shape) == 4 and x.shape[1] == wanted:
        remedy = (
            f"it reads the last axis of {scene.shape(x)}: pool first, with x.mean((2, 3)), or put the channels last"
        )
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy)
    if len(x.shape) == 3 and x.shape[1] == wanted:
        remedy = f"it reads the last axis of {scene.shape(x)}: swap the last two first, with x.transpose(1, 2)"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy, change=(own, got))
    if len(x.shape) == 4:
        remedy = f"it reads only the last axis of {scene.shape(x)}: flatten first, with x.flatten(1), and"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy, change=(own, flat))
    if not scene.size(x, -1).isdigit() and len(x.shape) == 1:
        remedy = f"{scene.shape(x)} has the batch in its only axis: keep that apart, with x.flatten(1)"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy)
    return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), change=(own, got))


def _convolution(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    weight = operation.argument(1, "weight")
    axes = int(operation.name[-2])
    if not values(x, weight) or len(weight.shape) != axes + 2:
        return None
    if len(x.shape) not in (axes + 1, axes + 2):
        message = f"{scene.layer} takes {axes + 2} axes, {_LAYOUTS[axes]}, but gets {len(x.shape)}, {scene.shape(x)}"
        return Fault("E_CONSTRAINT", message, (Tensor(x),), rank_remedy(x, axes, "Conv"))
    is_transposed = "transpose" in operation.name
    groups = operation.argument(6, "groups", 1)
    wanted = weight.shape[0] if is_transposed else weight.shape[1] * groups
    own = setting(operation, "in_channels", weight, 0 if is_transposed else 1)
    if len(x.shape) == axes + 1 and x.shape[0] != wanted:
        message = f"{scene.layer} takes {_LAYOUTS[axes]} with {count(wanted, 'channel')}, but gets {scene.shape(x)}"
        return Fault("E_CONSTRAINT", message, (own, Tensor(x)), rank_remedy(x, axes, "Conv"))
    if len(x.shape) == axes + 2 and x.shape[1] != wanted:
        return channels_fault(x, wanted, own, scene)
    return _weight_dtype(x, weight, scene) or (None if is_transposed else _kernel(operation, x, weight, scene))


def rank_remedy(x: Value, axes: int, family: str) -> str:
    if len(x.shape) == axes + 1:
        return "add an axis for the channels, with x.unsqueeze(1), or one for the batch, with x.unsqueeze(0)"
    if len(x.shape) - 2 in _LAYOUTS:
        return f"use nn.{family}{len(x.shape) - 2}d for this input, or give it the axes {_LAYOUTS[axes]}"
    return f"give its input the axes {_LAYOUTS[axes]}, with x.view(...)"


def channels_fault(x: Value, wanted: int, own: Cause, scene: Scene) -> Fault:
    message = f"{scene.layer} takes {count(wanted, 'channel')}, but gets {x.shape[1]:,}"
    causes = (own, Axis(x, 1))
    if len(x.shape) > 2 and x.shape[-1] == wanted and x.shape[-2:] != (wanted, wanted):
        order = ", ".join(map(str, (0, len(x.shape) - 1, *range(1, len(x.shape) - 1))))
        remedy = f"{scene.shape(x)} has its channels last: move them to axis 1, with x.permute({order})"
        return Fault("E_CONSTRAINT", message, causes, remedy)
    return Fault("E_CONSTRAINT", message, causes, change=(own, x.shape[1]))


def _kernel(operation: Operation, x: Value, weight: Value, scene: Scene) -> Fault | None:
    axes = len(weight.shape) - 2
    padding = operation.argument(4, "padding", 0)
    if padding == "same":
        return None
    paddings = per_axis(0 if padding == "valid" else padding, axes)
    dilations = per_axis(operation.argument(5, "dilation", 1), axes)
    for axis, kernel, pad, dilation in zip(range(-axes, 0), weight.shape[2:], paddings, dilations):
        span = dilation * (kernel - 1) + 1
        if x.shape[axis] + 2 * pad < span:
            message = (
                f"{scene.layer} has a kernel that spans {span}, but gets a size of {x.shape[axis]}, {scene.shape(x)}"
            )
            needed = math.ceil((span - x.shape[axis]) / 2)
            remedy = f"use a larger input, shrink it less before this layer, or give this layer padding={needed}"
            return Fault(
                "E_CONSTRAINT", message, (setting(operation, "kernel_size", weight, axis), Axis(x, axis)), remedy
            )
    return None


def _batch_norm(operation: Operation, scene: Scene) -> Fault | None:
    """Also for instance normalization, whose function takes the same first arguments."""
    x = operation.argument(0, "input")
    state = list(values_in((operation.args[1:], operation.kwargs)))
    if not values(x) or len(x.shape) < 2:
        return None
    for tensor in state:
        if math.prod(tensor.shape) != x.shape[1]:
            return channels_fault(x, math.prod(tensor.shape), setting(operation, "num_features", tensor, 0), scene)
    if fault := _norm_dtype(x, state, scene):
        return fault
    uses_batch = operation.argument(5, "training", False) if operation.name == "batch_norm" else False
    if uses_batch and math.prod(x.shape) == x.shape[1]:
        message = (
            f"{scene.layer} is in training mode, so it fails on {list(x.shape)}, which has 1 value for each channel"
        )
        remedy = 'use a batch of 2 or more, or a shape that starts with "B"; or call .eval() on the module first'
        return Fault("E_CONSTRAINT", message, (), remedy)
    return None


def _layer_norm(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    normalized = operation.argument(1, "normalized_shape")
    if not values(x) or not isinstance(normalized, tuple | list) or not normalized:
        return None
    wanted = tuple(normalized)
    state = list(values_in((operation.args[2:], operation.kwargs)))
    got = x.shape[-len(wanted) :]
    if got == wanted:
        if any(tensor.shape != wanted for tensor in state):
            message = f"{scene.layer} normalizes over {list(wanted)}, but has a weight or a bias of another shape"
            return Fault("E_CONSTRAINT", message, tuple(map(Tensor, state)), f"give both the shape {list(wanted)}")
        return _norm_dtype(x, state, scene) if operation.name == "layer_norm" else None
    own = setting(operation, "normalized_shape", state[0] if state else None, -1)
    if len(wanted) > 1 or not x.shape:
        message = f"{scene.layer} normalizes over last axes of {list(wanted)}, but gets {scene.shape(x)}"
        return Fault("E_CONSTRAINT", message, (own, Tensor(x)), change=(own, got))
    message = f"{scene.layer} normalizes over {count(wanted[0], 'feature')}, but gets {got[0]:,}"
    if len(x.shape) > 2 and x.shape[1] == wanted[0]:
        remedy = (
            f"it reads the last axis of {scene.shape(x)}: put the channels last, or use nn.GroupNorm(1, {wanted[0]})"
        )
        return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), remedy)
    return Fault("E_CONSTRAINT", message, (own, Axis(x, -1)), change=(own, got[0]))


def _group_norm(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    groups = operation.argument(1, "num_groups")
    if not values(x) or not isinstance(groups, int) or groups < 1:
        return None
    if len(x.shape) < 2:
        message = f"{scene.layer} takes [B, C, ...], but gets {scene.shape(x)}"
        return Fault("E_CONSTRAINT", message, (Tensor(x),), "add an axis for the batch, with x.unsqueeze(0)")
    state = list(values_in((operation.args[2:], operation.kwargs)))
    for tensor in state:
        if tensor.shape != x.shape[1:2]:
            return channels_fault(x, math.prod(tensor.shape), setting(operation, "num_channels", tensor, 0), scene)
    if x.shape[1] % groups:
        own = Setting(operation.scope, "num_groups")
        message = f"{scene.layer} has {groups} groups, which do not divide its {x.shape[1]} channels"
        return Fault("E_CONSTRAINT", message, (own, Axis(x, 1)), change=(own, math.gcd(groups, x.shape[1])))
    return _norm_dtype(x, state, scene)


def _norm_dtype(x: Value, state: list[Value], scene: Scene) -> Fault | None:
    """A norm may keep its weights in float32 for an input of half the precision."""
    for tensor in state:
        if not (x.dtype in _HALF and tensor.dtype == torch.float32) and (fault := _weight_dtype(x, tensor, scene)):
            return fault
    if not x.dtype.is_floating_point:
        message = f"{scene.layer} takes floating-point values, but gets {dtype_word(x.dtype)}"
        return Fault("E_DTYPE", message, (DTypeOf(x),), "convert them first, with x.float()")
    return None


def _embedding(operation: Operation, scene: Scene) -> Fault | None:
    ids = operation.argument(0, "input")
    weight = operation.argument(1, "weight")
    if not values(ids, weight) or len(weight.shape) != 2:
        return None
    if ids.dtype not in (torch.int64, torch.int32):
        message = f"{scene.layer} takes ids of int64 or int32, but gets {dtype_word(ids.dtype)}"
        remedy = "convert them first, with ids.long()"
        if ids.source == "input":
            written = scene.shape(ids).strip("[]").replace(" ", "")
            remedy = f'pass integers: a tensor after .long(), or the shape "{written}:int64"'
        return Fault("E_DTYPE", message, (DTypeOf(ids),), remedy)
    smallest, largest = scene.id_ranges.get(ids, (0, 0))
    rows = weight.shape[0]
    own = setting(operation, "num_embeddings", weight, 0)
    table = f"{scene.layer} has {count(rows, 'row')}, for the ids 0 to {rows - 1}"
    if smallest < 0:
        remedy = "ids count from 0: replace a marker such as -1 or -100 before this layer"
        return Fault("E_CONSTRAINT", f"{table}, but gets the id {smallest}", (own, Tensor(ids)), remedy)
    if largest >= rows:
        remedy = "" if _follows_from_input(ids) else "these ids are positions: use a shorter input, or"
        return Fault(
            "E_CONSTRAINT", f"{table}, but gets the id {largest}", (own, Tensor(ids)), remedy, (own, largest + 1)
        )
    return None


def _follows_from_input(value: Value) -> bool:
    while value.producer and value.producer.inputs:
        value = value.producer.inputs[0]
    return value.source == "input"


def _weight_dtype(x: Value, weight: Value, scene: Scene) -> Fault | None:
    if x.dtype == weight.dtype or _is_autocasting():
        return None
    own = dtype_word(weight.dtype)
    got = dtype_word(x.dtype)
    message = f"{scene.layer} has {own} weights, but gets {got}"
    remedy = f"convert its input, with x.to(torch.{own})"
    if x.dtype.is_floating_point:
        remedy += f", or the module, with module.to(torch.{got})"
    elif x.dtype == torch.uint8:
        remedy += "; an image's bytes are usually divided by 255 too"
    elif x.dtype == torch.int64:
        remedy += "; if these are ids, look them up in an nn.Embedding first"
    return Fault("E_DTYPE", message, (DTypeOf(x), DTypeOf(weight)), remedy)


def _product(operation: Operation, scene: Scene) -> Fault | None:
    """Unlike a sum, a product of matrices converts neither side."""
    first, *others = operation.inputs
    if operation.name == "scaled_dot_product_attention":
        others = others[:2]  # the fourth is a mask
    for other in others:
        if other.dtype != first.dtype and "out_dtype" not in operation.kwargs and not _is_autocasting():
            message = f"{scene.layer} needs one dtype, but gets {dtype_word(first.dtype)} and {dtype_word(other.dtype)}"
            remedy = "convert one of them, as in b.to(a.dtype)"
            return Fault("E_DTYPE", message, (DTypeOf(first), DTypeOf(other)), remedy)
    return None


def _recurrent(operation: Operation, scene: Scene) -> Fault | None:
    weights = [value for value in operation.inputs if value.source == "parameter"]
    x = operation.argument(0, "input")
    return _weight_dtype(x, weights[0], scene) if weights and values(x) else None


def _multi_head_attention(operation: Operation, scene: Scene) -> Fault | None:
    weights = [value for value in operation.inputs if value.source == "parameter" and len(value.shape) == 2]
    faults = (_weight_dtype(x, weights[0], scene) for x in operation.args[:3] if weights and values(x))
    return next(filter(None, faults), None)


def _is_autocasting() -> bool:
    """Autocast converts real tensors but not those on the meta device, so their dtypes then say nothing."""
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


CHECKS: dict[str, Callable[[Operation, Scene], Fault | None]] = {
    "linear": _linear,
    "batch_norm": _batch_norm,
    "instance_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _layer_norm,
    "group_norm": _group_norm,
    "embedding": _embedding,
    "multi_head_attention_forward": _multi_head_attention,
    **{f"conv{kind}{axes}d": _convolution for kind in ("", "_transpose") for axes in (1, 2, 3)},
    **dict.fromkeys(["matmul", "rmatmul", "mm", "bmm", "mv", "addmm", "scaled_dot_product_attention"], _product),
    **dict.fromkeys(RECURRENT, _recurrent),
}

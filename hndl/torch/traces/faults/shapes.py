"""The faults of views, concatenations, sums, matrix products and pools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from ....text import count
from ....tracing.flow import Operation, Value, values_in
from ..shortcuts import per_axis
from .fault import Axis, Fault, Scene, Setting, Tensor, values

_ELEMENTWISE = (
    *("add", "sub", "mul", "div", "truediv", "pow", "maximum", "minimum", "where", "masked_fill", "lerp", "addcmul"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "mse_loss", "l1_loss", "cosine_similarity"),
)


def requested_shape(operation: Operation) -> tuple[int, ...] | None:
    """The sizes that `view` or `reshape` was given."""
    sizes = operation.args[1:] or tuple(operation.kwargs.values())
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = tuple(sizes[0])
    return sizes if sizes and all(isinstance(size, int) for size in sizes) else None


def _view(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    sizes = requested_shape(operation)
    if not values(x) or sizes is None or sizes.count(-1) > 1:
        return None
    total = math.prod(x.shape)
    fixed = math.prod(size for size in sizes if size != -1)
    fits = fixed > 0 and total % fixed == 0 if -1 in sizes else total == fixed
    if fits:
        message = f"{scene.layer} cannot view {scene.shape(x)} as {list(sizes)}, since its values are not in that order"
        remedy = "write .reshape(...) in place of .view(...), or put .contiguous() before it"
        return Fault("E_RESHAPE", message, (Tensor(x),), remedy) if operation.name == "view" else None
    keeps_batch = len(x.shape) > 1 and len(sizes) > 1 and sizes[0] in (-1, x.shape[0])
    if not keeps_batch:
        wanted = f"a multiple of {fixed:,}" if -1 in sizes else f"{fixed:,}"
        message = f"{scene.layer} asks for {list(sizes)}, which is {wanted} values, but {list(x.shape)} has {total:,}"
        remedy = "take the sizes from the tensor, as in x.view(x.size(0), -1), so that it works for any batch"
        return Fault("E_RESHAPE", message, tuple(Axis(x, axis) for axis in range(len(x.shape))), remedy)
    return per_example_fault(x, sizes, scene)


def per_example_fault(x: Value, sizes: tuple[int, ...], scene: Scene) -> Fault:
    """For a view that means to keep the batch, but whose other sizes do not hold one example."""
    # Sizes that both sides start with, such as a sequence's length, are no part of the mistake.
    kept = 1
    while kept < min(len(sizes), len(x.shape)) - 1 and sizes[kept] == x.shape[kept]:
        kept += 1
    has = math.prod(x.shape[kept:])
    asked = math.prod(size for size in sizes[kept:] if size != -1)
    causes = tuple(Axis(x, axis) for axis in range(kept, len(x.shape)))
    each = "each example" if kept == 1 else "each position"
    factors = f" = {' × '.join(map(str, x.shape[kept:]))}" if len(causes) > 1 else ""
    if -1 in sizes[kept:]:
        message = f"{scene.layer} splits {each} into parts of {asked:,}, but {scene.shape(x)} has {has:,}{factors}"
        return Fault("E_RESHAPE", message, causes, f"choose sizes whose product divides {has:,}")
    message = f"{scene.layer} asks for {asked:,} values for {each}, but {scene.shape(x)} has {has:,}{factors}"
    remedy = f"choose sizes whose product is {has:,}, in place of {' × '.join(map(str, sizes[kept:]))}"
    if len(sizes) == 2:
        remedy = f"write {has} in place of {asked}, here and in the next layer; x.flatten(1) needs no size"
    return Fault("E_RESHAPE", message, causes, remedy)


def _unflatten(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    axis = operation.argument(1, "dim")
    sizes = operation.argument(2, "sizes")
    if not values(x) or not isinstance(axis, int) or not -len(x.shape) <= axis < len(x.shape):
        return None
    asked = abs(math.prod(sizes))
    message = f"{scene.layer} splits an axis into {list(sizes)}, which is {asked:,}, but the axis has {x.shape[axis]:,}"
    causes = (Setting(operation.scope, "unflattened_size"), Axis(x, axis))
    return Fault("E_RESHAPE", message, causes, f"choose sizes whose product is {x.shape[axis]:,}")


def _expand(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    sizes = requested_shape(operation)
    if not values(x) or sizes is None:
        return None
    for axis in range(-min(len(sizes), len(x.shape)), 0):
        if x.shape[axis] != 1 and sizes[axis] not in (-1, x.shape[axis]):
            message = f"{scene.layer} asks for a size of {sizes[axis]:,}, but {scene.shape(x)} has {x.shape[axis]:,}"
            remedy = "only a size of 1 can be expanded; if this is a table of positions, use a shorter input"
            return Fault("E_CONSTRAINT", message, (Axis(x, axis),), remedy)
    return None


def _cat(operation: Operation, scene: Scene) -> Fault | None:
    tensors = [value for value in values_in(operation.argument(0, "tensors")) if value.shape != (0,)]
    joined = operation.argument(1, "dim", operation.kwargs.get("axis", 0))
    for other in tensors[1:]:
        first = tensors[0]
        both = f"{scene.shape(first)} and {scene.shape(other)}"
        if len(first.shape) != len(other.shape):
            message = f"{scene.layer} gets {both}, which have {len(first.shape)} and {len(other.shape)} axes"
            remedy = "give both the same axes first, with flatten(1) or unsqueeze and expand"
            return Fault("E_CONSTRAINT", message, (Tensor(first), Tensor(other)), remedy)
        differing = [axis for axis, (a, b) in enumerate(zip(first.shape, other.shape)) if a != b]
        is_stack = operation.name == "stack"
        wrong = [axis for axis in differing if is_stack or axis != joined % len(first.shape)]
        if not wrong:
            continue
        axis = wrong[0]
        along = "needs equal shapes" if is_stack else f"joins along axis {joined}"
        sizes = f"{scene.size(first, axis)} and {scene.size(other, axis)}"
        message = f"{scene.layer} {along}, but {both} differ in axis {axis}: {sizes}"
        remedy = _matching_remedy(first, other, axis)
        if len(differing) == 1 and not is_stack and axis > 0:
            remedy = f"to join them along that axis, write dim={axis}; otherwise {remedy}"
        return Fault("E_CONSTRAINT", message, (Axis(first, axis), Axis(other, axis)), remedy)
    return None


def _broadcast(operation: Operation, scene: Scene) -> Fault | None:
    for first, second in itertools.combinations(operation.inputs, 2):
        shared = range(-min(len(first.shape), len(second.shape)), 0)
        wrong = [axis for axis in shared if first.shape[axis] != second.shape[axis]]
        wrong = [
            axis for axis in wrong if second.shape[axis] != 1 and (first.shape[axis] != 1 or _is_in_place(operation))
        ]
        if not wrong:
            continue
        axis = wrong[0]
        rank = max(len(first.shape), len(second.shape))
        sizes = f"{scene.size(first, axis)} and {scene.size(second, axis)}"
        both = f"{scene.shape(first)} and {scene.shape(second)}"
        message = f"{scene.layer} gets {both}, which differ in axis {rank + axis}: {sizes}"
        remedy = _alignment_remedy(first, second) or _matching_remedy(first, second, axis)
        return Fault("E_CONSTRAINT", message, (Axis(first, axis), Axis(second, axis)), remedy)
    return None


def _is_in_place(operation: Operation) -> bool:
    name = getattr(operation.function, "__name__", "")
    return name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))


def _alignment_remedy(first: Value, second: Value) -> str:
    """Shapes are lined up at their ends, where the author often means their starts."""
    short, long = sorted((first.shape, second.shape), key=len)
    missing = len(long) - len(short)
    if missing and short == long[: len(short)]:
        index = ", ".join([":"] * len(short) + ["None"] * missing)
        return f"axes are lined up from the right: give the shorter one more axes, with y[{index}]"
    if missing and len(short) == 2 and short == (long[0], long[-1]):
        return f"axes are lined up from the right: give the shorter one more axes, with y[:{', None' * missing}]"
    if len(short) == 1 and len(long) > 2 and short[0] == long[1]:
        return (
            f"axes are lined up from the right: give the shorter one more axes, with y[:{', None' * (len(long) - 2)}]"
        )
    return ""


def _matching_remedy(first: Value, second: Value, axis: int) -> str:
    rank = max(len(first.shape), len(second.shape))
    position = axis if axis >= 0 else rank + axis
    a = first.shape[axis]
    b = second.shape[axis]
    if rank >= 4 and position >= 2:
        if abs(a - b) == 1:
            return "halving rounds an odd size: use an input that halves evenly, or resize one with F.interpolate"
        return "give both paths the same strides and padding, or resize one with F.interpolate"
    if rank >= 4 and position == 1:
        return f"give both the same channels, or put nn.Conv2d({b}, {a}, 1) on the second"
    if position == rank - 1:
        return f"give both the same width, or put nn.Linear({b}, {a}) on the second"
    return f"give both the same size there, or cut the longer one to {min(a, b)}"


def _matmul(operation: Operation, scene: Scene) -> Fault | None:
    if len(operation.inputs) < 2:
        return None
    left, right = operation.inputs[-2:][::-1] if operation.name == "rmatmul" else operation.inputs[-2:]
    if not left.shape or not right.shape:
        return None
    inner = -2 if len(right.shape) > 1 else -1
    both = f"{scene.shape(left)} by {scene.shape(right)}"
    if left.shape[-1] != right.shape[inner]:
        sizes = f"{scene.size(left, -1)} and {scene.size(right, inner)}"
        message = f"{scene.layer} multiplies {both}, whose inner sizes differ: {sizes}"
        remedy = "the first's last axis must equal the second's last but one: change one of these sizes"
        if left.shape[-1] == right.shape[-1]:
            remedy = "transpose the second, as in a @ b.transpose(-2, -1)"
        return Fault("E_CONSTRAINT", message, (Axis(left, -1), Axis(right, inner)), remedy)
    needed = {"mm": 2, "addmm": 2, "bmm": 3}.get(operation.name)
    if needed and {len(left.shape), len(right.shape)} != {needed}:
        message = f"{scene.layer} takes tensors of {needed} axes, but multiplies {both}"
        return Fault("E_CONSTRAINT", message, (Tensor(left), Tensor(right)), "write a @ b, which takes any number")
    for axis in range(-min(len(left.shape), len(right.shape)), -2):
        if left.shape[axis] != right.shape[axis] and (needed or 1 not in (left.shape[axis], right.shape[axis])):
            sizes = f"{scene.size(left, axis)} and {scene.size(right, axis)}"
            message = f"{scene.layer} multiplies {both}, whose leading axes differ: {sizes}"
            return Fault(
                "E_CONSTRAINT", message, (Axis(left, axis), Axis(right, axis)), "give both the same size there"
            )
    return None


def _pool(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    axes = int(operation.name.removesuffix("_with_indices")[-2])
    if not values(x):
        return None
    if len(x.shape) not in (axes + 1, axes + 2):
        message = f"{scene.layer} takes {axes + 2} axes, but gets {len(x.shape)}, {scene.shape(x)}"
        return Fault(
            "E_CONSTRAINT", message, (Tensor(x),), "use the pool for this number of axes, or pool before flattening"
        )
    for axis, kernel in zip(range(-axes, 0), per_axis(operation.argument(1, "kernel_size"), axes)):
        if x.shape[axis] < kernel:
            message = f"{scene.layer} has a window of {kernel}, but gets a size of {x.shape[axis]}, {scene.shape(x)}"
            remedy = f"use a larger input, or leave out one pool or stride; nn.AdaptiveAvgPool{axes}d takes any size"
            return Fault("E_CONSTRAINT", message, (Setting(operation.scope, "kernel_size"), Axis(x, axis)), remedy)
    return None


def _permute(operation: Operation, scene: Scene) -> Fault | None:
    x = operation.argument(0, "input")
    order = requested_shape(operation)
    if not values(x) or order is None or len(order) == len(x.shape):
        return None
    message = f"{scene.layer} orders {count(len(order), 'axis', 'axes')}, but {scene.shape(x)} has {len(x.shape)}"
    return Fault("E_CONSTRAINT", message, (Tensor(x),), "name each axis once, or check that the input has a batch axis")


CHECKS: dict[str, Callable[[Operation, Scene], Fault | None]] = {
    "unflatten": _unflatten,
    "permute": _permute,
    "expand": _expand,
    **dict.fromkeys(["view", "reshape"], _view),
    **dict.fromkeys(["cat", "concat", "concatenate", "stack"], _cat),
    **{prefix + name: _broadcast for prefix in ("", "i", "r") for name in _ELEMENTWISE},
    **dict.fromkeys(["matmul", "rmatmul", "mm", "bmm", "mv", "addmm"], _matmul),
    **{f"{kind}_pool{axes}d": _pool for kind in ("max", "avg") for axes in (1, 2, 3)},
}

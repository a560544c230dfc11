"""For each of PyTorch's kernels, the steps that it takes with the fields of its tensors."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..tensors import all_tensors
from . import steps, windows


class Step(NamedTuple):
    """A function of `steps`, with its operands and its settings. An operand is a tensor, or another step."""

    function: Callable[..., Any]
    operands: Sequence[Any]
    settings: tuple[Any, ...] = ()


class Kernel(NamedTuple):
    """A call that has been made."""

    function: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        return _name_of(self.function)

    @property
    def x(self) -> Tensor:
        return self.args[0]

    @property
    def y(self) -> Tensor:
        """The first result."""
        return self.result if isinstance(self.result, Tensor) else self.result[0]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument by its name in the schema. One that is left out, `None` or empty gives `default`."""
        position = _positions(self.function).get(name, len(self.args))
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name)
        return default if value is None or (type(value) is list and not value) else value

    def dims(self, name: str = "dim", default: Any = None) -> tuple[int, ...]:
        """An argument that names dimensions of `x`, counted from the end. Without a default it is all of them."""
        rank = self.x.dim()
        dims = self.get(name, range(rank) if default is None else default)
        return tuple(dim % rank - rank for dim in ([dims] if isinstance(dims, int) else dims)) if rank else ()

    def per_axis(self, name: str, axes: int, default: Any) -> list[int]:
        """A setting that may have one value for all axes."""
        values = self.get(name, default)
        return list(itertools.islice(itertools.cycle([values] if isinstance(values, int) else values), axes))


Rule = Callable[[Kernel], Step | list[Step] | None]
"""It gives one step for all results, a step for each, or `None` if they do not depend on the arguments' values."""


@functools.cache
def _name_of(function: OpOverload) -> str:
    """One name for a kernel and its in-place form."""
    return function.overloadpacket.__name__.strip("_")


@functools.cache
def _positions(function: OpOverload) -> dict[str, int]:
    return {argument.name: position for position, argument in enumerate(function._schema.arguments)}


@functools.cache
def rule_for(function: OpOverload) -> Rule:
    name = _name_of(function)
    if function.namespace != "aten":
        return _unknown
    if torch.Tag.pointwise in function.tags:
        return _elementwise
    return next((rule for pattern, rule in _RULES.items() if re.fullmatch(pattern, name)), _unknown)


def _unknown(call: Kernel) -> Step:
    return Step(steps.unknown, list(all_tensors((call.args, call.kwargs))))


def _constant(call: Kernel) -> None:
    return None


def _elementwise(call: Kernel) -> Step:
    rank = call.y.dim()
    tensors = [item for item in (*call.args, *call.kwargs.values()) if isinstance(item, Tensor)]
    return Step(steps.join, [each if each.dim() == rank else _broadcast(each, rank) for each in tensors])


def _broadcast(tensor: Tensor, rank: int) -> Step:
    return Step(steps.broadcast, [tensor], (rank,))


def _same(call: Kernel) -> Step:
    return Step(steps.join, [call.x])


def _reshaped(operand: Tensor | Step, before: Sequence[int], after: Sequence[int]) -> Step:
    return Step(steps.reshape, [operand], (tuple(before), tuple(after)))


def _reshape(call: Kernel) -> Step:
    if call.x.numel() != call.y.numel() or (call.result is call.x and call.function._schema.is_mutable):
        return _unknown(call)  # a view as another dtype, or an in-place change that has lost the old shape
    return _reshaped(call.x, call.x.shape, call.y.shape)


def _permute(call: Kernel) -> Step:
    rank = call.x.dim()
    order = list(range(rank))
    if call.name == "permute":
        order = [dim % rank for dim in call.get("dims", order)]
    elif rank > 1:
        first = call.get("dim0", 0)
        second = call.get("dim1", 1)
        order[first], order[second] = order[second], order[first]
    return Step(steps.permute, [call.x], (tuple(order),))


def _slid(
    operand: Tensor | Step, window: Callable[..., Any], each_axis: Sequence[tuple[Any, ...]], is_spatial: bool = True
) -> Step:
    """A window along each of the last dimensions, with these arguments."""
    slides = tuple(zip(range(-len(each_axis), 0), itertools.repeat(window), each_axis))
    return Step(steps.slide, [operand], (slides, is_spatial))


def _shifted(operand: Tensor | Step, dim: int, size: int, start: int, step: int = 1) -> Step:
    return Step(steps.slide, [operand], (((dim, windows.sliding, (size, 1, step, -start, 1)),), False))


def convolution(
    x: Any, sizes: Sequence[int], kernel: Sequence[int], settings: Sequence[Sequence[int]], transposed: bool
) -> Step:
    """`sizes` are the output's spatial ones, and `settings` the stride, the padding and the dilation."""
    channels_mixed = Step(steps.mix, [x], ((-len(sizes) - 1,),))
    each_axis = list(zip(sizes, kernel, *map(itertools.cycle, settings)))
    return _slid(channels_mixed, windows.transposed if transposed else windows.sliding, each_axis)


def _convolution(call: Kernel) -> Step:
    x, weight, _bias, stride, padding, dilation, transposed, *_ = call.args
    kernel = weight.shape[2:]
    convolved = convolution(x, call.result.shape[2:], kernel, (stride, padding, dilation), transposed)
    # A weight that is computed from the input, as in a modulated convolution, reaches every unit.
    from_weight = Step(steps.mix, [weight], (tuple(range(-weight.dim(), 0)),))
    return Step(steps.join, [convolved, from_weight])


def _axes(call: Kernel) -> int:
    """The 2 of `max_pool2d`."""
    return int(next(filter(str.isdigit, call.name)))


def _pool(call: Kernel) -> Step:
    axes = _axes(call)
    kernel = call.per_axis("kernel_size", axes, None)
    stride = call.per_axis("stride", axes, kernel)
    padding = call.per_axis("padding", axes, 0)
    dilation = call.per_axis("dilation", axes, 1)
    return _slid(call.x, windows.sliding, list(zip(call.y.shape[-axes:], kernel, stride, padding, dilation)))


def _adaptive_pool(call: Kernel) -> Step:
    axes = _axes(call)
    sizes = list(zip(call.y.shape[-axes:], call.x.shape[-axes:]))
    slid = _slid(call.x, windows.adaptive, sizes)
    return Step(steps.mix, [slid], (tuple(dim for dim in range(-axes, 0) if call.y.shape[dim] == 1),))


def _resize(call: Kernel) -> Step:
    axes = _axes(call)
    mode = next(mode for mode in ("nearest_exact", "nearest", "linear", "cubic") if mode in call.name)
    align_corners = call.get("align_corners", False)
    factor_names = ["scales"] if axes == 1 else ["scales_d", "scales_h", "scales_w"][-axes:]
    factors = call.get("scale_factors") or [call.get(name) for name in factor_names]
    each_axis = []
    for size, input_size, factor in zip(call.y.shape[2:], call.x.shape[2:], factors):
        scale = 1 / factor if factor else input_size / size
        if align_corners and min(size, input_size) > 1:
            scale = (input_size - 1) / (size - 1)
        each_axis.append((size, scale, mode, align_corners, call.name.endswith("_aa")))
    return _slid(call.x, windows.resizing, each_axis)


def _pixel_shuffle(call: Kernel) -> Step:
    """The channels of a pixel count together, so it is a convolution whose kernel is as large as its stride."""
    factor = call.args[1]
    settings = ([factor], [0], [1])
    return convolution(call.x, call.y.shape[-2:], (factor, factor), settings, call.name == "pixel_shuffle")


def _pad(call: Kernel) -> Step:
    widths = call.args[1]
    each_axis = [(size, 1, 1, before, 1) for size, before in zip(reversed(call.y.shape), widths[::2])]
    return _slid(call.x, windows.sliding, each_axis[::-1], is_spatial=False)


def _slice(call: Kernel) -> Step | None:
    [dim] = call.dims(default=0)
    taken = range(call.x.shape[dim])[call.get("start") : call.get("end") : call.get("step")]
    return _shifted(call.x, dim, len(taken), taken.start, taken.step) if taken else None


def _split(call: Kernel) -> list[Step]:
    [dim] = call.dims(default=0)
    sizes = [part.shape[dim] for part in call.result]
    return [_shifted(call.x, dim, size, start) for size, start in zip(sizes, itertools.accumulate([0, *sizes]))]


def _select(call: Kernel) -> Step:
    return Step(steps.select, [call.x], (*call.dims(), call.get("index")))


def _unbind(call: Kernel) -> list[Step]:
    return [Step(steps.select, [call.x], (*call.dims(default=0), index)) for index in range(len(call.result))]


def _roll(call: Kernel) -> Step:
    """What comes round the edge counts as further input, as padding does."""
    if not call.get("dims"):
        return _unknown(call)
    rolled = _same(call)
    for dim, shift in zip(call.dims("dims"), call.get("shifts")):
        rolled = _shifted(rolled, dim, call.x.shape[dim], -shift)
    return rolled


def _concatenate(call: Kernel) -> Step:
    rank = call.y.dim()
    dim = call.get("dim", 0) % rank - rank
    parts = [part for part in call.args[0] if part.numel()]
    if call.name == "cat":
        return Step(steps.concatenate, parts, (dim, tuple(part.shape[dim] for part in parts)))
    shape = list(call.y.shape)
    shape[dim] = 1
    return Step(steps.concatenate, [_reshaped(part, part.shape, shape) for part in parts], (dim, (1,) * len(parts)))


def _reduce(call: Kernel) -> Step:
    if call.get("other") is not None:
        return _elementwise(call)
    dims = call.dims()
    kept = [1 if dim in dims else size for dim, size in enumerate(call.x.shape, -call.x.dim())]
    return _reshaped(Step(steps.mix, [call.x], (dims,)), kept, call.y.shape)


def _spread(call: Kernel) -> Step:
    return Step(steps.spread, [call.x], (call.dims(default=-1),))


def _sort(call: Kernel) -> Step:
    return Step(steps.mix, [call.x], (call.dims(default=-1),))


def _normalize(call: Kernel) -> Step | list[Step]:
    """With running statistics, a batch norm treats each unit alone. An instance norm is one without."""
    rank = call.x.dim()
    if shape := call.get("normalized_shape"):
        dims = range(-len(shape), 0)
    elif call.name == "native_group_norm":
        dims = range(1 - rank, 0)
    elif call.get("training", False):
        dims = range(2 - rank, 0)
    else:
        return [_same(call)]
    return [Step(steps.spread, [call.x], (tuple(dims),))]


def _product(call: Kernel) -> Step:
    """A matrix product, which may add a first argument."""
    *added, left, right = (item for item in call.args if isinstance(item, Tensor))
    return Step(
        steps.join, [Step(steps.product, [left, right]), *(_broadcast(tensor, call.y.dim()) for tensor in added)]
    )


def _embedding(call: Kernel) -> Step:
    ids = call.args[1]
    return _reshaped(ids, ids.shape, (*ids.shape, 1))


def _look_up(call: Kernel) -> Step:
    """Only the fields of the indices are followed, if they have the result's shape."""
    index = call.get("index")
    picked = Step(steps.look_up, [call.x], (call.dims(),))
    return Step(steps.join, [picked, index if call.name == "gather" else Step(steps.unknown, [index])])


_RULES: dict[str, Rule] = {
    "(new_|)(empty|zeros|ones|full|rand|randn|randint)(_like|_strided|)|arange|linspace|scalar_tensor|eye": _constant,
    "clone|contiguous|alias|detach|lift_fresh|to_copy|tril|triu|native_dropout|bernoulli|log_sigmoid_forward": _same,
    "(hard|soft|leaky_|r|p|ge|si|e|ce|se)?(relu|lu|tanh|swish|sigmoid|shrink|plus)(_kernel|)": _elementwise,
    "copy|where|masked_fill|threshold|mish|floor_divide|complex|polar|rsub|lerp": _elementwise,
    "view|unsafe_view|reshape_alias|squeeze|unsqueeze": _reshape,
    "permute|transpose|t": _permute,
    "expand": lambda call: _broadcast(call.x, call.y.dim()),
    "repeat": lambda call: Step(steps.tile, [call.x], (tuple(call.args[1]),)),
    "flip": lambda call: Step(steps.flip, [call.x], (call.dims("dims"),)),
    "glu": lambda call: Step(steps.mix, [call.x], (call.dims(default=-1),)),
    "convolution": _convolution,
    r"(max|avg)_pool\dd(_with_indices|)": _pool,
    r"adaptive_(max|avg)_pool\dd": _adaptive_pool,
    r"upsample_\w+\dd(_aa|)": _resize,
    "pixel_(un|)shuffle": _pixel_shuffle,
    r"constant_pad_nd|(reflection|replication)_pad\dd": _pad,
    "slice": _slice,
    "(unsafe_|)split(_with_sizes|)": _split,
    "select": _select,
    "unbind": _unbind,
    "roll": _roll,
    "cat|stack": _concatenate,
    "sum|mean|prod|a?max|a?min|arg(max|min)|(var|std)(_mean|)|norm|linalg_vector_norm|logsumexp|any|all": _reduce,
    "(safe_|log_|)softmax|cumsum|cumprod|cummax|cummin": _spread,
    "sort|topk": _sort,
    r"native_(batch|layer|group)_norm\w*|fused_rms_norm": _normalize,
    "mm|bmm|addmm|baddbmm": _product,
    "embedding": _embedding,
    "gather|index_select": _look_up,
}
"""By a pattern of the kernel's name. Any other kernel that is not tagged as pointwise makes a field unknown."""

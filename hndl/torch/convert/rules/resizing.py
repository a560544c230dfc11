"""`interpolate` and `pad`."""

from __future__ import annotations

from collections.abc import Sequence

from ....tracing.flow import Operation, Value
from ..steps import Axis, Dimension, Formula, Several, Size, Slice, Unsayable, Wire, leaves_of, number_of
from ..translator import Rule, Translator
from ..views import View
from .indexing import on_one_axis, with_sizes
from .layers import SUFFIXES, spatial_letters
from .operands import one_or_each, tensor_of

_MODES = ("nearest", "linear", "bilinear", "bicubic", "trilinear")
_SIDES = {3: ("length",), 4: ("height", "width"), 5: ("depth", "height", "width")}


def _interpolate(t: Translator, operation: Operation) -> None:
    source = tensor_of(operation)
    result = operation.result
    if t.has_batch(source):
        t.give(_resized(t, operation, t.image(source, operation)), result)
    elif result.shape == source.shape:
        t.give(t.view(source), result)
    elif source.shape[0] == 1:  # learned positions, stretched to fit the input
        table = t.materialize(t.with_batch_at(t.moved(source), 0))
        t.give(View.of(_resized(t, operation, table), 0).with_new_axis(1), result)
    else:
        raise Unsayable("calls interpolate on a tensor whose first axis is not the batch")


def _resized(t: Translator, operation: Operation, x: Wire) -> Wire:
    mode = operation.argument(3, "mode", "nearest")
    sides = operation.result.shape[2:]
    shape = (*x.shape[:2], *sides)
    letters = spatial_letters(x)
    suffix = SUFFIXES[x.rank]
    if mode == "area":
        return t.emit(f"adaptive_avg_pool{suffix}", [x], {"output_size": one_or_each(sides)}, shape=shape, sets=letters)
    if mode not in _MODES or operation.argument(6, "antialias"):
        raise Unsayable("resizes by a method that no operator has")
    settings = {"mode": mode, "align_corners": bool(operation.argument(4, "align_corners"))}

    written = operation.argument(1, "size")
    if written is None and all(new % old == 0 for old, new in zip(x.shape[2:], sides)):
        factors = one_or_each([new // old for old, new in zip(x.shape[2:], sides)])
        return t.emit(f"upsample{suffix}", [x], {"scale_factor": factors, **settings}, shape=shape, sets=letters)

    sizes = _sizes_asked_for(t, operation, x)
    if model := _tensor_with(sizes, x):
        dimensions = [*x.dimensions[:2], *model.dimensions[2:]]
        return t.emit(f"resize{suffix}", [x, model], settings, shape=shape, dimensions=dimensions, ports=["like"])
    dimensions = list(x.dimensions[:2])
    for size, letter in zip(sizes, letters.values()):
        dimensions.append(size.wire.dimensions[size.index] if isinstance(size, Axis) else Dimension(letter))
    arguments = {**dict(zip(_SIDES[x.rank], sizes)), **settings}
    return t.emit(f"resize{suffix}", [x], arguments, shape=shape, dimensions=dimensions)


def _sizes_asked_for(t: Translator, operation: Operation, x: Wire) -> list[Size]:
    written = operation.argument(1, "size")
    axes = range(2, x.rank)
    if written is not None:
        return [t.size(each) for each in (written if isinstance(written, tuple | list) else [written] * len(axes))]
    # With a factor, PyTorch places the pixels by that, where the operator goes by the two sizes.
    sides = operation.result.shape
    if any(x.shape[axis] % sides[axis] for axis in axes):
        return list(sides[2:])
    return [Formula("//", Axis(x, axis), x.shape[axis] // sides[axis]) for axis in axes]


def _tensor_with(sizes: Sequence[Size], x: Wire) -> Wire | None:
    """The tensor, if the sizes are its `shape[2:]`."""
    if not isinstance(sizes[0], Axis):
        return None
    model = sizes[0].wire
    is_alike = model.rank == x.rank and model.shape[0] == x.shape[0] and model is not x
    return model if is_alike and list(sizes) == [Axis(model, axis) for axis in range(2, x.rank)] else None


def _pad(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    amounts = [_amount(t, each) for each in operation.argument(1, "pad")]
    while amounts and not any(map(number_of, amounts[-2:])):
        del amounts[-2:]
    if not amounts:
        t.give(t.view(x), operation.result)
        return
    if t.batch_axis(x) >= len(t.shape(x)) - len(amounts) // 2:
        raise Unsayable("pads an axis in front of the batch")
    mode = operation.argument(2, "mode", "constant")
    if mode == "circular":
        t.give(_wrapped_around(t, t.wire(x), list(map(number_of, amounts))), operation.result)
        return
    value = t.finite(float(operation.argument(3, "value") or 0))
    t.finish(operation, "pad", [t.wire(x)], {"padding": Several(tuple(amounts)), "value": value, "mode": mode})


def _amount(t: Translator, written: int | Value) -> Size:
    """A formula where it makes one tensor as large as another, as a U-Net does.

    Other amounts that follow from a size mostly pass through `max` or `ceil`, which a traced size cannot follow.
    """
    size = t.size(written)
    read = {leaf.wire for leaf in leaves_of(size) if isinstance(leaf, Axis)}
    return size if len(read) > 1 else number_of(size)


def _wrapped_around(t: Translator, wire: Wire, amounts: Sequence[int]) -> Wire:
    for axis, before, after in zip(reversed(range(wire.rank)), amounts[::2], amounts[1::2]):
        if min(before, after) < 0:
            raise Unsayable("crops while it pads in a circle")
        pieces = [wire]
        if before:
            pieces.insert(0, on_one_axis(t, wire, axis, Slice(-before), with_sizes(wire.shape, {axis: before})))
        if after:
            pieces.append(on_one_axis(t, wire, axis, Slice(None, after), with_sizes(wire.shape, {axis: after})))
        if len(pieces) > 1:
            shape = with_sizes(wire.shape, {axis: wire.shape[axis] + before + after})
            wire = t.emit("concat", pieces, {"axis": axis}, shape=shape)
    return wire


RULES: dict[str, Rule] = {"interpolate": _interpolate, "pad": _pad}

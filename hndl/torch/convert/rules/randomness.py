"""Dropout, stochastic depth and noise, whether PyTorch's functions make them or the module's own arithmetic does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....tracing.flow import Operation, Value
from ..observing import Kind
from ..steps import Axis, Several, Unsayable, Wire
from ..translator import Rule, Translator
from ..views import COPIES, RESHAPES, View
from .operands import tensor_of

_DIGITS = 6
"""A rate keeps this many. What is cut off changes `1 / (1 - rate)` by less than float32 can tell."""


class _Coin(NamedTuple):
    """A tensor that is `scale` with the probability `keep`, and otherwise 0."""

    keep: float
    scale: float = 1.0


class _Uniform(NamedTuple):
    """A tensor that is drawn evenly from `start` to `start + 1`."""

    start: float = 0.0


def rate_of(probability: float) -> float:
    return float(f"{probability:.{_DIGITS}g}")


def _dropout(t: Translator, operation: Operation) -> None:
    x = tensor_of(operation)
    rate = rate_of(operation.argument(1, "p", 0.5))
    if not rate or not operation.argument(2, "training", operation.kwargs.get("train", True)):
        t.give(t.view(x), operation.result)
    elif operation.name == "dropout" or (operation.name == "dropout2d" and len(x.shape) == 2):
        t.finish(operation, "dropout", [t.wire(x)], {"p": rate})
    elif operation.name == "dropout2d" and len(x.shape) == 4:
        t.finish(operation, "dropout2d", [t.image(x, operation)], {"p": rate})
    elif (operation.name, len(x.shape)) in (("dropout1d", 3), ("dropout2d", 3), ("dropout3d", 5)):
        t.give(_drop_channels(t, t.image(x, operation), rate), operation.result)
    else:
        raise Unsayable(f"calls {operation.name}, which has no operator")


def _drop_channels(t: Translator, wire: Wire, rate: float) -> Wire:
    """Of a signal or a volume, which is made an image for that."""
    view = View.of(wire, 0)
    image = t.materialize(view.with_new_axis(3) if wire.rank == 3 else view.merged(3, 4))
    dropped = t.emit("dropout2d", [image], {"p": rate})
    if wire.rank == 3:
        return t.materialize(View.of(dropped, 0).without_axis(3))
    sizes = Several((*(Axis(wire, axis) for axis in range(1, 4)), -1))
    return t.emit("reshape", [dropped], {"shape": sizes}, shape=wire.shape, dimensions=wire.dimensions)


def dropped(t: Translator, operands: Sequence[Any], result: Value) -> Wire | None:
    """The product of some data and a random mask, if the operands are those."""
    if not all(isinstance(operand, Value) for operand in operands):
        return None
    mask, data = sorted(operands, key=t.runs.kind)
    coin = _distribution(t, mask) if t.runs.kind(mask) == Kind.RANDOM else None
    if not isinstance(coin, _Coin) or data.shape != result.shape or len(mask.shape) != len(data.shape):
        return None
    if t.runs.batch_axis(mask) != t.runs.batch_axis(data):
        return None
    wire = t.wire(data)
    shape = t.shape_with_batch_first(mask)[1:]
    is_scaled = abs(coin.scale * coin.keep - 1) < 1e-6
    rate = rate_of(1 - coin.keep)
    if set(shape) <= {1} and (is_scaled or coin.scale == 1):
        return t.emit("drop_path", [wire], {"drop_prob": rate, "scale_by_keep": is_scaled})
    if is_scaled and shape == wire.shape[1:]:
        return t.emit("dropout", [wire], {"p": rate})
    if is_scaled and wire.rank == 4 and shape == (wire.shape[1], 1, 1):
        return t.emit("dropout2d", [wire], {"p": rate})
    return None


def _distribution(t: Translator, value: Value) -> _Coin | _Uniform | None:
    operation = value.producer
    if operation is None or value.before_write:
        return None
    name = operation.name
    if name in ("rand", "rand_like"):
        return _Uniform()
    if name == "bernoulli":
        default = 0.5 if operation.in_place else operation.args[0]
        keep = t.number(operation.argument(1, "p", default))
        return _Coin(keep) if isinstance(keep, int | float) else None

    drawn = [each for each in operation.inputs if t.runs.kind(each) == Kind.RANDOM]
    source = _distribution(t, drawn[0]) if len(drawn) == 1 else None
    if source is None or name in (*COPIES, *RESHAPES):
        return source
    if name == "floor":
        return _Coin(source.start) if isinstance(source, _Uniform) and 0 <= source.start <= 1 else None
    is_first = operation.args[0] is drawn[0]
    number = t.number(operation.argument(1 if is_first else 0, "other"))
    if not isinstance(number, int | float):
        return None
    if isinstance(source, _Uniform):
        if name in ("add", "radd", "iadd"):
            return _Uniform(source.start + number)
        return _Coin(1 + source.start - number) if name in ("gt", "ge") and is_first else None
    if name in ("mul", "rmul", "imul"):
        return source._replace(scale=source.scale * number)
    return source._replace(scale=source.scale / number) if name in ("div", "truediv") and is_first and number else None


def drops_examples(t: Translator, operation: Operation) -> bool:
    """Whether it draws once for each example, as stochastic depth does."""
    draws = operation.name in ("bernoulli", "rand") and len(operation.outputs) == 1
    return draws and set(operation.outputs[0].shape[1:]) == {1}


def noise_like(t: Translator, value: Value, result: Value, partner: Wire) -> Wire | None:
    """`torch.randn(shape)`, where it meets a tensor of that shape."""
    if value.producer is None or value.producer.name != "randn" or value.shape != result.shape:
        return None
    fits = t.has_batch(value) and t.shape_with_batch_first(value) == partner.shape
    return t.emit("randn_like", [partner]) if fits else None


def _noise(t: Translator, operation: Operation) -> None:
    t.finish(operation, "randn_like", [t.wire(tensor_of(operation))])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"), _dropout),
    "randn_like": _noise,
}

"""Shape rules that several operators share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..operator import Advice, NodeView
from ..shapes import axis_noun, names_in, same
from ..text import listing

ADD_AN_AXIS = "unsqueeze(1) makes one number for each example, [B], into one feature, [B, 1]"


ROWS_FIRST = "rows first"
"""The role of an image's height once `permute` has made it axis 1, by putting the channels last."""


def chosen_axis(s: NodeView, port: str, name: str, batch: bool = False) -> int | None:
    """The axis that the argument `name` picks, counted from the front; `None` while that needs an unknown rank."""
    axis = s.args[name]
    rank = s.rank(port)
    if rank == 1 and not (batch and axis in (0, -1)):
        message = f"{s.alias} has {name}={axis}, but {s.show(port)} has no axis after the batch"
        s.error("E_CONSTRAINT", message, because=[name], help=ADD_AN_AXIS)
    if rank is not None and not -rank <= axis < rank:
        message = f"{s.alias} has {name}={axis}, but {s.show(port)} has only {rank} axes"
        s.error("E_CONSTRAINT", message, because=[name], help=f"axes count from 0, the batch, to {rank - 1}")
    if axis < 0:
        if rank is None:
            return None
        axis += rank
    if axis == 0 and not batch:
        message = f"{s.alias} cannot work along the batch axis, which {name}={s.args[name]} picks"
        s.error("E_CONSTRAINT", message, because=[name], help="the first axis after the batch is 1, and the last is -1")
    return axis


def needs_an_axis(s: NodeView) -> None:
    """Refuse an `x` that has only the batch axis."""
    if s.rank("x") == 1:
        s.error("E_CONSTRAINT", f"{s.alias} needs an axis after the batch, but gets {s.show('x')}", help=ADD_AN_AXIS)


def same_rank(s: NodeView, *ports: str) -> int | None:
    """Give the ports one rank, and return it once it is known."""
    rank = next((rank for port in ports if (rank := s.rank(port))), None)
    for port in ports:
        s.rank(port, rank)
    return rank


def same_except(s: NodeView, skipped: int, *ports: str) -> None:
    """Make the ports' shapes equal on every axis but one."""
    for axis in range(s.rank(ports[0]) or 0):
        if axis != skipped:
            known = [port for port in ports if s.axis(port, axis) is not None]
            if not known:
                continue
            # Of free sizes that must be equal, carry on with the one that is simplest to read.
            leader = min(known, key=lambda port: _complexity(s, port, axis))
            for port in ports:
                s.same(leader, axis, port, axis)


def _complexity(s: NodeView, port: str, axis: int) -> tuple[bool, int]:
    size = s.axis(port, axis)
    return port in s.outputs, 0 if isinstance(size, int) else len(str(size))


def parts_of_sum(s: NodeView, axis: int, whole: str, parts: tuple[str, ...], role: str = "") -> None:
    """`whole` is the sum of `parts` along `axis`; solve for whichever one is unknown. `role` marks the sum."""
    sizes = {port: s.axis(port, axis) for port in parts}
    known = [port for port in parts if sizes[port] is not None]
    total = s.axis(whole, axis)
    taken = sum(sizes[port] for port in known)
    because = [(port, axis) for port in known]
    terms = [str(sizes[port]) for port in known[:8]]
    if len(known) > len(terms):
        terms.append("...")
    if len(known) == len(parts):
        s.axis(whole, axis, taken, because=because, rule=" + ".join(terms), role=role)
    elif total is not None:
        because = [(whole, axis), *because]
        left = len(parts) - len(known)
        noun = axis_noun(s.rank(whole), axis)
        message = f"{s.alias} has nothing left for a part: the {noun} is {total} in all, and the others take {taken}"
        s.require(total, ">=", taken + left, message, because=because)
        if left == 1:
            missing = next(port for port in parts if sizes[port] is None)
            s.axis(missing, axis, total - taken, because=because, rule=" - ".join([str(total), *terms]))


def window(
    s: NodeView,
    axis: int,
    kernel: int,
    stride: int,
    padding: int,
    dilation: int = 1,
    *,
    ceil_mode: bool = False,
    extra: int = 0,
) -> None:
    """A window that slides along `axis` of `x`. `padding` is on each side, and `extra` on one side only."""
    size = s.axis("x", axis)
    out = s.axis("out", axis)
    reach = dilation * (kernel - 1) + 1
    # What must remain of the input for one window. In ceil mode a last, partial window counts if it starts inside.
    least = reach - 2 * padding - extra
    if ceil_mode:
        least = max(least - stride + 1, 1 - padding)
    noun = axis_noun(s.rank("x"), axis)
    because = [("x", axis)]
    if size is not None:
        padded = f", or {size + 2 * padding + extra} with its padding" if padding or extra else ""
        message = f"{s.alias} has a window of {reach}, but the {noun} of {s.show('x')} is only {size}{padded}"
        s.require(size, ">=", least, message, because=because)
        shifted = f"{size} - {least}" if least > 0 else f"{size} + {-least}"
        rule = f"{shifted} + 1" if stride == 1 else f"({shifted}) // {stride} + 1"
        s.axis("out", axis, (size - least) // stride + 1, because=because, rule=rule)
    elif out is not None:
        low = (out - 1) * stride + least
        if stride == 1:
            s.axis("x", axis, low, because=[("out", axis)], rule=f"{out} + {least - 1}")
        else:
            s.interval("x", axis, low, low + stride - 1)


def stretch(s: NodeView, axis: int, factor: int, offset: int = 0) -> None:
    """`out = factor * x + offset` along `axis`, in both directions."""
    size = s.axis("x", axis)
    out = s.axis("out", axis)
    shift = f" {'+' if offset > 0 else '-'} {abs(offset)}" if offset else ""
    if size is not None:
        s.axis("out", axis, factor * size + offset, because=[("x", axis)], rule=f"{factor} × {size}{shift}")
    elif out is not None:
        noun = axis_noun(s.rank("out"), axis)
        because = [("out", axis)]
        form = f"{factor} × its input's {noun}{shift}" if offset else f"a multiple of {factor}"
        message = f"{s.alias} cannot give the {noun} {out} of {s.show('out')}: it always gives {form}"
        s.require(out - offset, "%", factor, message, because=because)
        s.axis("x", axis, (out - offset) // factor, because=because, rule=f"{out - offset} / {factor}")


def looks_channels_last(s: NodeView, port: str = "x") -> bool:
    """Whether an image seems to be `[B, H, W, C]`: an input that ends in 1, 3 or 4, or features marked that way."""
    shape: Any = s.shape(port)
    if shape is None or len(shape) != 4 or any(size is None for size in shape):
        return False
    if s.role(port, 3) == "channels":
        return True
    large = all(not isinstance(size, int) or size >= 8 for size in shape[1:3])
    ends_in_colours = isinstance(shape[3], int) and shape[3] in (1, 3, 4)
    is_as_declared = s.role(port, 1) in ("input", ROWS_FIRST) and s.role(port, 3) == "input"
    return large and ends_in_colours and is_as_declared


def _permute(s: NodeView, port: str) -> Advice:
    text = f"{s.show(port)} looks channels-last: add permute(3, 1, 2) before {s.alias} to put the channels first"
    return Advice(text, insert="permute(3, 1, 2)", port=port, likely=True)


def image(s: NodeView, port: str = "x") -> None:
    """For a relation that reads `[B, C, H, W]`: warn if the tensor seems to be laid out the other way."""
    if looks_channels_last(s, port):
        message = f"{s.alias} reads {s.show(port)} as [B, C, H, W], with {s.axis(port, 1)} channels"
        s.warn("E_CONSTRAINT", message, _permute(s, port))


def channels_last_image(s: NodeView) -> None:
    """For a relation that reads `[B, H, W, C]`, and so has `[B, ..., D]` in its pattern, as `linear` does."""
    if s.rank("x") not in (None, 4):
        message = f"{s.alias} reads an image with its channels last, [B, H, W, C], but gets {s.show('x')}"
        s.error("E_CONSTRAINT", message, help="reshape(height, width, channels) lays tokens out as an image")
    s.rank("x", 4)
    s.rank("out", 4)


def image_advice(s: NodeView, port: str = "x") -> Iterator[Advice]:
    """Advice for a failed operator that reads `[B, C, H, W]`."""
    if not s.failed:
        return
    if looks_channels_last(s, port):
        yield _permute(s, port)
    elif s.rank(port) == 3:
        sizes = ", ".join(str(size) if isinstance(size, int) else "-1" for size in (s.shape(port) or ())[1:])
        yield Advice(
            f"for a greyscale image, add its channel axis with reshape(1, {sizes})", insert=f"reshape(1, {sizes})"
        )
    elif s.rank(port) == 2:
        yield Advice(f"{s.alias} works on images; reshape(channels, height, width) turns features into one")


def signal_advice(s: NodeView, channels_last: bool = False) -> Iterator[Advice]:
    """For a failed operator that reads `[B, C, L]` and was given `[B, L]`."""
    if s.failed and s.rank("x") == 2:
        call = "reshape(-1, 1)" if channels_last else "reshape(1, -1)"
        yield Advice(f"for a signal with one channel, add that axis with {call}", insert=call, likely=True)


def shrink_advice(s: NodeView, sizes: Sequence[object], least: Sequence[int]) -> Iterator[Advice]:
    """For a failed window that needs `least` on each axis, where earlier layers left only `sizes`."""
    if s.failed and any(isinstance(size, int) and size < need for size, need in zip(sizes, least)):
        text = "use a smaller window, pad it, or start from a larger input"
        if any(s.role("x", axis) != "input" for axis in range(2, s.rank("x") or 0)):
            text = "shrink less before this, with fewer layers or passes or with padding, or start from a larger input"
        yield Advice(text)


def resize_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed join of two images of different sizes: stretch the smaller one over the other."""
    shapes: dict[str, Any] = {port: s.shape(port) or () for port in s.inputs}
    if not s.failed or len(shapes) != 2:
        return
    if not all(len(shape) == 4 and all(type(size) is int for size in shape[2:]) for shape in shapes.values()):
        return
    small, large = sorted(shapes, key=lambda port: math.prod(shapes[port][2:]))
    ratios = {big / little for little, big in zip(shapes[small][2:], shapes[large][2:])}
    if ratios == {1}:
        return
    if len(ratios) == 1 and (factor := ratios.pop()).is_integer():
        call = f"upsample({int(factor)})"
    elif name := s.variable(large):
        call = f"resize(like={name})"
    else:
        call = f"resize({shapes[large][2]}, {shapes[large][3]})"
    yield Advice(f"stretch {s.variable(small) or s.show(small)} to match with {call}", insert=call, port=small)


def twin_advice(s: NodeView, twins: Mapping[int, str], port: str = "x") -> Iterator[Advice]:
    """For a failed node: name the operator that does the same job at its input's rank. `twins` maps ranks to calls."""
    rank = s.rank(port) or 0
    if s.failed and twins.get(rank, s.alias) != s.alias:
        layout = {3: "a signal [B, C, L]", 4: "an image [B, C, H, W]", 5: "a volume [B, C, D, H, W]"}[rank]
        yield Advice(f"for {layout}, use {twins[rank]}")


def family_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed member of a family that is named like `conv1d`, `conv` and `conv3d`, and given another's input."""
    family = s.alias.removesuffix("1d").removesuffix("3d")
    yield from twin_advice(s, {3: f"{family}1d", 4: family, 5: f"{family}3d"})
    if s.alias == family:
        yield from image_advice(s)
    elif s.alias.endswith("1d"):
        yield from signal_advice(s)


def divisor_advice(s: NodeView, name: str, *sizes: object) -> Iterator[Advice]:
    """For a failed node whose argument `name` must divide `sizes`: the nearest values that do, below and above."""
    value = s.args[name]
    known = [size for size in sizes if isinstance(size, int)]
    if s.failed and isinstance(value, int) and (common := math.gcd(*known)) % value:
        small = [n for n in range(1, math.isqrt(common) + 1) if common % n == 0]
        divisors = sorted({*small, *(common // n for n in small)})
        below = [divisor for divisor in divisors if divisor < value]
        above = [divisor for divisor in divisors if divisor > value]
        for near in below[-1:] + above[:1]:
            yield Advice(f"write {name}={near}", arguments={name: near}, likely=True)


def fixed_axis(s: NodeView, port: str, axis: int, what: str, help: str = "") -> None:
    """Refuse a free size on an axis that `what`, a parameter, takes its size from."""
    size = s.axis(port, axis)
    if free := names_in(size):
        message = (
            f"{s.alias} would size its {what} by the {size} of {s.show(port)}, "
            f"but a layer's size cannot depend on the free axis {listing(free, 'or')}"
        )
        s.error("E_CONSTRAINT", message, because=[(port, axis)], help=help or f"give {listing(free)} a fixed size")


def warn_of_one_value(s: NodeView, axis: int | None, effect: str, *advice: Advice) -> None:
    """For an operator that weighs the values along `axis` of `x` against each other, and so wipes out a lone one."""
    shape = s.shape("x")
    if axis is not None and shape and same(shape[axis], 1) and all(size is not None for size in shape):
        message = f"{s.alias} works along axis {axis % len(shape)} of {s.show('x')}, which has one value, so {effect}"
        s.warn("E_CONSTRAINT", message, *advice)


def per_axis(value: Any, count: int) -> tuple[Any, ...]:
    """An argument with one value for each of `count` axes, whether it was declared as a tuple or as one number."""
    return value if isinstance(value, tuple) else (value,) * count


def as_written(values: Sequence[Any]) -> Any:
    """One value for each axis, as an author would write them: a single number if they agree."""
    return values[0] if len(set(values)) == 1 else tuple(values)

"""The arguments, shape rules and advice of the convolutions and their transposes, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..operator import Advice, Arg, NodeView, Policy
from ..shapes import axis_noun, same
from ..values import literal
from ._relations import (
    as_written,
    divisor_advice,
    image,
    image_advice,
    per_axis,
    shrink_advice,
    signal_advice,
    stretch,
    twin_advice,
    window,
)
from ._spectral import SPECTRAL_NORM

SAME3 = Policy("same3", {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 1})
DOWN2 = Policy("down2", {"kernel_size": 4, "stride": 2, "padding": 1, "dilation": 1})
UP2 = Policy("up2", {"kernel_size": 4, "stride": 2, "padding": 1, "dilation": 1, "output_padding": 0})
HINTS = {
    "padding_mode=": (
        "a convolution pads with zeros only; for another mode, leave padding out and put "
        'pad(..., mode="reflect") or "replicate" in front'
    ),
}


class Kernel(NamedTuple):
    """A kernel along one axis. `padding` is on both sides, and `extra` is on one side only."""

    size: int
    stride: int
    dilation: int
    padding: int
    extra: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1


def kernels(args: Mapping[str, Any]) -> list[Kernel]:
    """The kernel on each axis, with `"same"`, `"valid"` and `causal` turned into numbers."""
    axes = len(per_axis(args["kernel_size"], 1))
    return [_kernel(args, axis, axes) for axis in range(axes)]


def _kernel(args: Mapping[str, Any], axis: int, axes: int) -> Kernel:
    size = per_axis(args["kernel_size"], axes)[axis]
    stride = per_axis(args["stride"], axes)[axis]
    dilation = per_axis(args["dilation"], axes)[axis]
    padding = per_axis(args["padding"], axes)[axis]
    lost = dilation * (size - 1)
    extra = 0
    if _is_transposed(args) and args.get("causal"):
        # The output is cut to length afterwards, but a kernel shorter than the stride leaves it too short.
        extra = max(0, stride - lost - 1)
    elif _is_transposed(args):
        extra = per_axis(args["output_padding"], axes)[axis]
    elif args.get("causal"):
        padding = 0
        extra = lost
    elif padding == "same":
        padding, extra = divmod(lost, 2)
    elif padding == "valid":
        padding = 0
    return Kernel(size, stride, dilation, padding, extra)


def _is_transposed(args: Mapping[str, Any]) -> bool:
    return "output_padding" in args


def _channel_axis(args: Mapping[str, Any]) -> int:
    return 2 if args.get("channels_last") else 1


def _first_spatial_axis(args: Mapping[str, Any]) -> int:
    return 1 if args.get("channels_last") else 2


def arguments(dimensions: int, *, transposed: bool = False) -> dict[str, Arg]:
    kind = {1: int, 2: "pair", 3: "triple"}[dimensions]
    signal = dimensions == 1

    def keyword(kind: Any, default: Any, help: str, **more: Any) -> Arg:
        return Arg(kind, default, positional=False, help=help, **more)

    if transposed:
        padding = keyword(kind, 0, 'Cut from each side of the output; policy="up2" doubles the size exactly.', min=0)
    else:
        padding = keyword(kind, 0, 'Zeros added on each side; "same" keeps the size.', min=0, words=("same", "valid"))
    args = {
        "out_channels": Arg(
            int,
            inferable=True,
            dim=None if signal else "C_out",
            min=1,
            known_as=("filters", "features", "channels"),
            help="Channels of the output.",
        ),
        "kernel_size": Arg(kind, min=1, known_as=("kernel", "ksize"), help="Size of the kernel."),
        "in_channels": Arg(
            int, inferable=True, dim=None if signal else "C_in", min=1, positional=False, help="Channels of the input."
        ),
        "stride": keyword(kind, 1, "Step of the kernel.", min=1, known_as=("strides",)),
        "padding": padding,
        "dilation": keyword(kind, 1, "Spacing of the kernel's entries.", min=1, known_as=("dilation_rate",)),
    }
    if transposed:
        args["output_padding"] = keyword(kind, 0, "Added to one side of the output's size.", min=0)
    args |= {
        "groups": keyword(
            int,
            1,
            'Channels mix only within a group; "depthwise" is one group for each input channel.',
            min=1,
            words=("depthwise",),
            known_as=("feature_group_count",),
        ),
        "bias": keyword(bool, True, "Add a learned offset to each channel.", known_as=("use_bias",)),
        "spectral_norm": SPECTRAL_NORM,
    }
    if signal:
        args["causal"] = keyword(bool, False, "Let no output depend on a later input.")
        args["channels_last"] = keyword(bool, False, "Read and write `[B, L, C]` rather than `[B, C, L]`.")
    return args


def validate(args: Mapping[str, Any]) -> None:
    found = kernels(args)
    if args.get("causal"):
        for name in ("padding", "output_padding"):
            if args.get(name, 0) != 0:
                raise ValueError(
                    f"{name} cannot be set when causal chooses it; remove {name} or the policy that sets it"
                )
    if args["padding"] == "same" and any(kernel.stride > 1 for kernel in found):
        padding = as_written([(kernel.reach - 1) // 2 for kernel in found])
        raise ValueError(f'padding="same" cannot keep the size when the kernel skips steps; write padding={padding}')
    if _is_transposed(args) and any(kernel.extra >= max(kernel.stride, kernel.dilation) for kernel in found):
        most = as_written([max(kernel.stride, kernel.dilation) - 1 for kernel in found])
        raise ValueError(f"output_padding must be below the stride or the dilation; here it can be at most {most}")


def _channels(s: NodeView, axis: int) -> None:
    for port, name in (("x", "in_channels"), ("out", "out_channels")):
        s.arg(name, s.axis(port, axis), because=[(port, axis)])
        s.axis(port, axis, s.args[name], because=[name])
    groups = s.args["groups"]
    given = s.args["in_channels"]
    made = s.args["out_channels"]
    if groups != "depthwise":
        for port, what, size in (("x", "input", given), ("out", "output", made)):
            message = f"{s.alias} has groups={groups}, which does not divide its {size} {what} channels"
            remedy = 'choose groups that divide both channel counts, or groups="depthwise"'
            s.require(size, "%", groups, message, because=["groups", (port, axis)], help=remedy)
    elif given is not None:
        message = f"a depthwise {s.alias} cannot share {made} output channels evenly among {given} input channels"
        remedy = f"make out_channels a multiple of {given}"
        s.require(made, "%", given, message, because=["out_channels", ("x", axis)], help=remedy)
        if made is None and s.settled():
            s.same("x", axis, "out", axis)


def _spread(s: NodeView, axis: int, kernel: Kernel) -> None:
    """A transposed kernel along one axis."""
    offset = 0 if s.args.get("causal") else kernel.reach + kernel.extra - kernel.stride - 2 * kernel.padding
    if (size := s.axis("x", axis)) is not None:
        full = kernel.stride * size + offset + 2 * kernel.padding
        noun = axis_noun(s.rank("x"), axis)
        message = f"{s.alias} cuts {kernel.padding} from each side, but the {noun} is only {full} before that"
        remedy = "in a transposed convolution, padding shrinks the output: lower it"
        s.require(full, ">=", 2 * kernel.padding + 1, message, because=["padding", ("x", axis)], help=remedy)
    stretch(s, axis, kernel.stride, offset)


def _in_then_out(s: NodeView, channels: object) -> tuple[str, Advice] | None:
    """A warning and its advice for `conv(3, 16)` on 3 channels, which was probably meant as PyTorch's (in, out)."""
    made = s.args["out_channels"]
    if s.by_position != ("out_channels", "kernel_size") or not same(channels, made) or s.args.get("causal"):
        return None
    kernel = kernels(s.args)[0]
    is_small = kernel.size < 6 or (kernel.size % 2 == 1 and kernel.size < 13)
    cuts_patches = kernel.size in (kernel.stride, 2 * kernel.stride)
    is_oblong = len(set(per_axis(s.args["kernel_size"], 1))) > 1
    if is_small or cuts_patches or is_oblong or s.args["groups"] != 1:
        return None
    call = f"{s.alias}({made}, {kernel.size})"
    remedy = (
        f"the input's channels are inferred: for {kernel.size} output channels write {s.alias}({kernel.size}, 3), "
        f"with your kernel size; to keep this kernel, write kernel_size={kernel.size}"
    )
    return f"{call} has a kernel of {kernel.size}; unlike in PyTorch, the order is (out, kernel)", Advice(remedy)


def relation(s: NodeView) -> None:
    found = kernels(s.args)
    s.rank("x", len(found) + 2)
    s.rank("out", len(found) + 2)
    image(s)
    _channels(s, _channel_axis(s.args))
    if warning := _in_then_out(s, s.args["in_channels"]):
        s.warn("E_ARGUMENT", *warning)
    for axis, kernel in enumerate(found, _first_spatial_axis(s.args)):
        if _is_transposed(s.args):
            _spread(s, axis, kernel)
        else:
            window(s, axis, kernel.size, kernel.stride, kernel.padding, kernel.dilation, extra=kernel.extra)


def advice(s: NodeView) -> Iterator[Advice]:
    found = kernels(s.args)
    transposed = _is_transposed(s.args)
    family = "deconv" if transposed else "conv"
    yield from twin_advice(s, {3: f"{family}1d", 4: family, 5: f"{family}3d"})
    if len(found) == 2:
        yield from image_advice(s)
    if len(found) == 1:
        yield from signal_advice(s, channels_last=s.args["channels_last"])
    if s.rank("x") != len(found) + 2:
        return

    channels = s.axis("x", _channel_axis(s.args))
    if s.failed and (warning := _in_then_out(s, channels)):
        yield warning[1]
        return
    if not transposed:
        sizes = (s.shape("x") or ())[_first_spatial_axis(s.args) :]
        least = [kernel.reach - 2 * kernel.padding - kernel.extra for kernel in found]
        yield from shrink_advice(s, sizes, least)
    if len(found) == 1 and s.failed and not s.args["channels_last"]:
        yield Advice(f"if {s.show('x')} is [B, L, C], add channels_last=True", arguments={"channels_last": True})
    yield from divisor_advice(s, "groups", channels, s.args["out_channels"])
    if not s.args.get("causal"):
        yield from _padding_advice(s, found)


def _padding_advice(s: NodeView, found: list[Kernel]) -> Iterator[Advice]:
    candidates = _transposed_paddings(found) if _is_transposed(s.args) else _paddings(found)
    for changes in candidates:
        if any(per_axis(s.args[name], len(found)) != per_axis(new, len(found)) for name, new in changes.items()):
            written = " and ".join(f"{name}={literal(new)}" for name, new in changes.items())
            yield Advice(f"give {s.alias} {written}", arguments=changes)


def _paddings(found: list[Kernel]) -> Iterator[dict[str, object]]:
    """The padding with which only the stride changes the size."""
    if all(kernel.stride == 1 for kernel in found) and any(kernel.reach % 2 == 0 for kernel in found):
        yield {"padding": "same"}
    else:
        yield {"padding": as_written([(kernel.reach - 1) // 2 for kernel in found])}


def _transposed_paddings(found: list[Kernel]) -> Iterator[dict[str, object]]:
    """The paddings that multiply the size by the stride exactly, then the nearest other output paddings."""
    padding = [max(0, (kernel.reach - kernel.stride + 1) // 2) for kernel in found]
    extra = [2 * cut + kernel.stride - kernel.reach for cut, kernel in zip(padding, found)]
    exact = {}
    if padding != [kernel.padding for kernel in found]:
        exact["padding"] = as_written(padding)
    if extra != [kernel.extra for kernel in found]:
        exact["output_padding"] = as_written(extra)
    yield exact

    # All axes together first, then one at a time.
    axes = range(len(found))
    steps = [(change,) * len(found) for change in (1, -1)]
    if len(found) > 1:
        steps += [tuple(change if axis == moved else 0 for axis in axes) for change in (1, -1) for moved in axes]
    for step in steps:
        extra = [kernel.extra + change for kernel, change in zip(found, step)]
        if all(0 <= new < kernel.stride for new, kernel in zip(extra, found)):
            yield {"output_padding": as_written(extra)}

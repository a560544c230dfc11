"""The modules behind the convolutions, and the plain sums that they are checked against."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from ..errors import HNDLError
from ._convolution import kernels
from ._spectral import apply_spectral_norm


class _Incomplete(str):
    """The `padding_mode` of a layer that PyTorch's arguments do not describe, so that a copy from them is noticed."""


def set_up(module: Any, base: Any, args: dict[str, Any], plain: tuple[Any, ...] = ()) -> None:
    """Construct `module` as the PyTorch class `base`, and note in `margins` the padding that `base` cannot express.

    `plain` are PyTorch's own positional arguments, with which peft makes its adapters from a layer's class.
    """
    if plain:
        if isinstance(args.get("padding_mode"), _Incomplete):
            message = "an adapter cannot follow a convolution that is causal, channels_last or unevenly padded"
            raise HNDLError("E_ARGUMENT", message, help="move it from target_modules to modules_to_save")
        base.__init__(module, *plain, **args)
        module.margins = ()
        return
    sizes, strides, dilations, paddings, extras = zip(*kernels(args))
    transposed = "output_padding" in args
    groups = args["in_channels"] if args["groups"] == "depthwise" else args["groups"]
    options = {"stride": strides, "padding": paddings, "dilation": dilations, "groups": groups, "bias": args["bias"]}
    if transposed:
        options["output_padding"] = extras
    base.__init__(module, args["in_channels"], args["out_channels"], sizes, **options)
    if not transposed:
        # In the order of F.pad: the last axis first. A causal layer pads before, and an uneven "same" after.
        sides = [(extra, 0) if args.get("causal") else (0, extra) for extra in reversed(extras)]
        module.margins = tuple(itertools.chain(*sides)) if any(extras) else ()
        if module.margins or args.get("channels_last"):
            module.padding_mode = _Incomplete(module.padding_mode)
    if args["spectral_norm"]:
        apply_spectral_norm(module)


def extras(module: Any) -> str:
    """The settings that PyTorch's own `repr` does not know about."""
    names = ("margins", "causal", "channels_last")
    return "".join(f", {name}={value}" for name in names if (value := getattr(module, name, None)))


def _taps(module: Any, counts: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each entry of the kernel, and the slices of the larger tensor that it meets in `counts` steps."""
    for tap in itertools.product(*map(range, module.kernel_size)):
        slices = []
        for position, dilation, stride, count in zip(tap, module.dilation, module.stride, counts):
            start = position * dilation
            slices.append(slice(start, start + (count - 1) * stride + 1, stride))
        yield tap, slices


def _gather(module: Any, x: torch.Tensor) -> torch.Tensor:
    """A convolution, as a sum over the kernel's entries."""
    x = F.pad(x, [side for padding in reversed(module.padding) for side in (padding, padding)])
    x = F.pad(x, module.margins).unflatten(1, (module.groups, -1))
    spans = zip(x.shape[3:], module.kernel_size, module.dilation, module.stride)
    counts = [len(range(0, size - dilation * (kernel - 1), stride)) for size, kernel, dilation, stride in spans]
    weight = module.weight.unflatten(0, (module.groups, -1))
    terms = [
        torch.einsum("bgi...,goi->bgo...", x[(..., *at)], weight[(..., *tap)]) for tap, at in _taps(module, counts)
    ]
    return torch.stack(terms).sum(0).flatten(1, 2)


def _scatter(module: Any, x: torch.Tensor) -> torch.Tensor:
    """A transposed convolution: each entry of the kernel adds a spread-out copy of the input."""
    spans = zip(x.shape[2:], module.kernel_size, module.dilation, module.stride, module.output_padding)
    sizes = [
        (size - 1) * stride + dilation * (kernel - 1) + 1 + extra for size, kernel, dilation, stride, extra in spans
    ]
    out = x.new_zeros(len(x), module.out_channels, *sizes)
    weight = module.weight.unflatten(0, (module.groups, -1))
    for tap, at in _taps(module, x.shape[2:]):
        term = torch.einsum("bgi...,gio->bgo...", x.unflatten(1, (module.groups, -1)), weight[(..., *tap)])
        out[(..., *at)] += term.flatten(1, 2)
    if getattr(module, "causal", False):
        return out[..., : x.shape[2] * module.stride[0]]
    return F.pad(out, [-side for cut in reversed(module.padding) for side in (cut, cut)])


def reference(module: Any) -> Callable[..., torch.Tensor]:
    channel_axis = -1 if getattr(module, "channels_last", False) else 1
    convolve = _scatter if module.transposed else _gather

    def run(x: torch.Tensor) -> torch.Tensor:
        out = convolve(module, x.movedim(channel_axis, 1)).movedim(1, -1)
        if module.bias is not None:
            out = out + module.bias
        return out.movedim(-1, channel_axis)

    return run

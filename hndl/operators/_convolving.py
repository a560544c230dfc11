"""The modules behind the convolutions, and the plain sums that they are checked against."""

from __future__ import annotations

import itertools
from collections.abc import Callable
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
    base.__init__(
        module, args["in_channels"], args["out_channels"], sizes, stride=strides, padding=paddings, dilation=dilations,
        groups=args["in_channels"] if args["groups"] == "depthwise" else args["groups"], bias=args["bias"],
        **({"output_padding": extras} if transposed else {}),
    )  # fmt: skip
    if not transposed:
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


def _taps(module: Any, counts: Any) -> Any:
    """Each entry of the kernel, and the slices of the larger tensor that it meets in `counts` steps."""
    for tap in itertools.product(*map(range, module.kernel_size)):
        spans = zip(tap, module.dilation, module.stride, counts)
        yield tap, [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in spans]


def _gather(module: Any, x: torch.Tensor) -> torch.Tensor:
    x = F.pad(x, [side for padding in reversed(module.padding) for side in (padding, padding)])
    x = F.pad(x, module.margins).unflatten(1, (module.groups, -1))
    spans = zip(x.shape[3:], module.kernel_size, module.dilation, module.stride)
    counts = [len(range(0, size - d * (k - 1), s)) for size, k, d, s in spans]
    weight = module.weight.unflatten(0, (module.groups, -1))
    terms = [
        torch.einsum("bgi...,goi->bgo...", x[(..., *at)], weight[(..., *tap)]) for tap, at in _taps(module, counts)
    ]
    return torch.stack(terms).sum(0).flatten(1, 2)


def _scatter(module: Any, x: torch.Tensor) -> torch.Tensor:
    spans = zip(x.shape[2:], module.kernel_size, module.dilation, module.stride, module.output_padding)
    sizes = [(size - 1) * s + d * (k - 1) + 1 + extra for size, k, d, s, extra in spans]
    out, weight = x.new_zeros(len(x), module.out_channels, *sizes), module.weight.unflatten(0, (module.groups, -1))
    for tap, at in _taps(module, x.shape[2:]):
        term = torch.einsum("bgi...,gio->bgo...", x.unflatten(1, (module.groups, -1)), weight[(..., *tap)])
        out[(..., *at)] += term.flatten(1, 2)
    if getattr(module, "causal", False):
        return out[..., : x.shape[2] * module.stride[0]]
    return F.pad(out, [-side for cut in reversed(module.padding) for side in (cut, cut)])


def reference(module: Any) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        last = getattr(module, "channels_last", False)
        out = (_scatter if module.transposed else _gather)(module, x.movedim(-1, 1) if last else x).movedim(1, -1)
        out = out if module.bias is None else out + module.bias
        return out if last else out.movedim(-1, 1)

    return run

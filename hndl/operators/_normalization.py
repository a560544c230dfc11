"""What the normalizations share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..operator import Advice, Arg, NodeView
from ..shapes import Shape
from ._relations import fixed_axis, image_advice, warn_of_one_value


def epsilon(default: float, help: str = "Added to the variance.") -> Arg:
    return Arg(float, default, min=0, exclusive_min=True, positional=False, known_as=("epsilon",), help=help)


def affine(default: bool, help: str = "Learn a scale and an offset for each channel.") -> Arg:
    return Arg(bool, default, positional=False, known_as=("elementwise_affine", "scale"), help=help)


def channel_count(*known_as: str) -> Arg:
    return Arg(int, inferable=True, dim="C", min=1, positional=False, known_as=known_as, help="Size of axis 1.")


def channel_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed operator that takes axis 1 for the channels at any rank."""
    if s.rank("x") == 4:
        yield from image_advice(s)
    elif s.failed and s.rank("x") == 3:
        yield Advice(f"{s.alias} takes axis 1 for the channels; for tokens [B, T, D], use layer_norm()")


def several_features(s: NodeView, axis: int | None = -1, *, centred: bool) -> None:
    """Warn of a norm over one feature. A `centred` norm takes off the mean, which is then the value itself."""
    effect = "normalizing makes it zero" if centred else "normalizing leaves only its sign"
    text = "put the features on that axis, or widen it first with linear"
    if s.rank("x") == 4 and axis in (3, -1):
        text = "an image's channels are axis 1; if it is pooled to one pixel, add flatten() first"
    warn_of_one_value(s, axis, effect, Advice(text))


def last_axis(s: NodeView) -> None:
    """The relation of an operator whose weight, if it has one, runs along the last axis."""
    if s.args["affine"]:
        remedy = f"{s.alias} works on the last axis: move the features there, fix its size, or write affine=False"
        fixed_axis(s, "x", -1, "weight", remedy)


def last_size(input_shapes: Mapping[str, Shape]) -> list[int]:
    """PyTorch's `normalized_shape`, left empty when the last axis is free."""
    return [size for size in input_shapes["x"][-1:] if isinstance(size, int)]


def enough_values(s: NodeView, port: str, channels: int, help: str) -> None:
    """Statistics are taken over `channels` channels and every later axis. One value would always normalize to zero."""
    shape = s.shape(port)
    if shape and all(size is not None for size in shape[2:]):
        message = f"{s.alias} would normalize each value of {s.show(port)} on its own, which always gives zero"
        because = [(port, axis) for axis in range(2, len(shape))]
        s.require(channels * math.prod(shape[2:]), ">=", 2, message, because=because, help=help)


def widened(x: torch.Tensor) -> torch.Tensor:
    """`x` in at least 32 bits. In 16, a sum of squares soon overflows and a small `eps` rounds to zero."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def standardized(x: torch.Tensor, axes: int | tuple[int, ...], eps: float) -> torch.Tensor:
    """For references: zero mean and unit variance over `axes`, in plain arithmetic."""
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + eps).sqrt()


def scaled(x: torch.Tensor, module: Any, axis: int) -> torch.Tensor:
    """For references: apply a module's `weight` and `bias`, if it has them, along `axis`."""
    x = x.movedim(axis, -1)
    if module.weight is not None:
        x = x * module.weight
    if module.bias is not None:
        x = x + module.bias
    return x.movedim(-1, axis)

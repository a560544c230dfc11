"""The statistics that `probe` shows for one tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

BINS = 40
_DEAD = 1e-7
"""A unit whose values all stay below this passes nothing on, even through an activation that is never exactly 0."""


@dataclass(frozen=True)
class Reading:
    """One tensor: an input, or an output of a node. All but `nans` and `infinities` describe its finite values.

    `histogram` counts them in equal bins from `minimum` to `maximum`. `zeros` is a share of the values, and `dead` a
    share of the channels or features: those that are zero throughout the batch. `gradient` is the norm of the loss's
    gradient at this tensor. A node's first reading also has its time, and the norm of its parameters' gradient.
    """

    id: str
    op: str
    shape: tuple[int, ...]
    mean: float
    std: float
    minimum: float
    maximum: float
    zeros: float
    dead: float
    nans: int
    infinities: int
    histogram: tuple[int, ...]
    seconds: float | None = None
    gradient: float | None = None
    parameter_gradient: float | None = None
    node: str | None = None


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """The values alone, in a dtype whose sums neither overflow nor round as half precision's do."""
    values = tensor.detach().to_dense()
    return values if values.dtype == torch.float64 else values.float()


def read(name: str, op: str, tensor: torch.Tensor, node: str | None = None) -> Reading:
    values = widened(tensor)
    nans = int(values.isnan().sum())
    infinities = int(values.isinf().sum())
    finite = values[values.isfinite()] if nans or infinities else values.flatten()

    mean = std = low = high = math.nan
    zeros = dead = 0.0
    histogram: tuple[int, ...] = ()
    if finite.numel():
        low, high = map(float, torch.aminmax(finite))
        scale = max(-low, high) or 1.0  # squares of values near the dtype's limit would overflow
        scaled = finite / scale
        std, mean = (float(figure) * scale for figure in torch.std_mean(scaled, correction=0))
        histogram = _histogram(scaled, low / scale, high / scale)
        zeros = int((finite == 0).sum()) / values.numel()
        dead = _dead_share(values)

    return Reading(
        id=name,
        op=op,
        shape=tuple(tensor.shape),
        mean=mean,
        std=std,
        minimum=low,
        maximum=high,
        zeros=zeros,
        dead=dead,
        nans=nans,
        infinities=infinities,
        histogram=histogram,
        node=node,
    )


def _histogram(values: torch.Tensor, low: float, high: float) -> tuple[int, ...]:
    if low == high:
        return (values.numel(),)
    bins = ((values - low) / (high - low) * BINS).long().clamp(0, BINS - 1)
    return tuple(torch.bincount(bins, minlength=BINS).tolist())


def _dead_share(values: torch.Tensor) -> float:
    silent = values.abs() < _DEAD
    if values.dim() < 2:  # one number for each example is one unit
        return float(silent.all())
    # Three axes are channels by length, or tokens by features, and the shape does not say which.
    axes = (1, 2) if values.dim() == 3 else (1,)
    return max(float(silent.movedim(axis, 0).flatten(1).all(1).float().mean()) for axis in axes)

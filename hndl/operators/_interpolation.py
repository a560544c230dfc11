"""Interpolation written out as weights, to check the operators that resample against."""

from __future__ import annotations

from collections.abc import Sequence

import torch

MODES = ("nearest", "bilinear", "bicubic")


def neighbours(position: torch.Tensor, mode: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The pixels around fractional positions on one axis, each with its weight. They may lie outside the image."""
    found = []
    for offset in (0, 1) if mode.endswith("linear") else (-1, 0, 1, 2):
        pixel = position.detach().floor() + offset
        distance = position - pixel if offset <= 0 else pixel - position
        if mode.endswith("linear"):
            weight = 1 - distance
        elif offset in (0, 1):  # Keys's cubic, with PyTorch's a = -0.75
            weight = 1.25 * distance**3 - 2.25 * distance**2 + 1
        else:
            weight = -0.75 * (distance**3 - 5 * distance**2 + 8 * distance - 4)
        found.append((pixel.long(), weight))
    return found


def resampled(x: torch.Tensor, sizes: Sequence[int], mode: str, align_corners: bool = False) -> torch.Tensor:
    for new in sizes:
        x = x.movedim(2, -1)  # each axis in turn becomes the last
        old = x.shape[-1]
        index = torch.arange(new, device=x.device)
        if mode == "nearest":
            x = x[..., index * old // new]
            continue
        corner_to_corner = index * (old - 1) / max(new - 1, 1)
        edge_to_edge = (index + 0.5) * old / new - 0.5
        position = corner_to_corner if align_corners else edge_to_edge
        x = torch.stack([x[..., at.clamp(0, old - 1)] * weight for at, weight in neighbours(position, mode)]).sum(0)
    return x

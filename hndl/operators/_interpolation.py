"""Interpolation written out as weights, to check the operators that resample against."""

from __future__ import annotations

from collections.abc import Sequence

import torch

MODES = ("nearest", "bilinear", "bicubic")


def neighbours(position: torch.Tensor, mode: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The pixels around fractional positions on one axis, each with its weight. They may lie outside the image."""
    found = []
    for offset in (0, 1) if mode == "bilinear" else (-1, 0, 1, 2):
        pixel = position.detach().floor() + offset
        d = (position - pixel) * (1 if offset <= 0 else -1)
        near, far = 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)
        found.append((pixel.long(), 1 - d if mode == "bilinear" else near if offset in (0, 1) else far))
    return found


def resampled(x: torch.Tensor, sizes: Sequence[int], mode: str, align_corners: bool = False) -> torch.Tensor:
    for new in sizes:
        x = x.transpose(2, 3)  # each axis in turn becomes the last, the height first
        old, index = x.shape[3], torch.arange(new, device=x.device)
        if mode == "nearest":
            x = x[..., index * old // new]
            continue
        position = index * (old - 1) / max(new - 1, 1) if align_corners else (index + 0.5) * old / new - 0.5
        x = torch.stack([x[..., at.clamp(0, old - 1)] * weight for at, weight in neighbours(position, mode)]).sum(0)
    return x

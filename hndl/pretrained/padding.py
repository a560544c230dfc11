"""Padding on either side, for any text architecture.

Checkpoints count positions in many ways, and their poolers read the first or the last token. All of that is right for
padding at the end, so the real tokens are moved to the front, and the results are moved back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch


def to_front(ids: torch.Tensor, mask: torch.Tensor, pad_id: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The ids and the mask with the padding last, and the place that each token has moved to."""
    real = mask != 0
    place_if_real = real.cumsum(1) - 1
    place_if_padding = real.sum(1, keepdim=True) + (~real).cumsum(1) - 1
    places = torch.where(real, place_if_real, place_if_padding)
    moved_ids = torch.zeros_like(ids).scatter(1, places, ids.masked_fill(~real, pad_id))
    ones_where_real = real.to(ids.dtype)
    # A diagram takes each result here for the tensor that it starts from, so this starts from the mask.
    moved_mask = torch.zeros_like(ones_where_real).scatter(1, places, ones_where_real)
    return moved_ids, moved_mask, places


def run_with_padding_last(
    run: Callable[..., list[torch.Tensor]],
    ids: torch.Tensor,
    mask: torch.Tensor,
    others: Mapping[str, torch.Tensor],
    pad_id: int,
    token_axes: Sequence[Sequence[int]],
) -> list[torch.Tensor]:
    """Call `run(ids, mask, others)` with the real tokens in front. `token_axes` has those of each of its results."""
    ids, real, places = to_front(ids, mask, pad_id)
    if "token_type_ids" in others:
        segments = others["token_type_ids"].masked_fill(mask == 0, 0)
        others = {**others, "token_type_ids": torch.zeros_like(segments).scatter(1, places, segments)}
    results = zip(run(ids, real, others), token_axes, strict=True)
    return [move_back(result, places, axes) for result, axes in results]


def move_back(result: torch.Tensor, places: torch.Tensor, axes: Sequence[int]) -> torch.Tensor:
    """Undo `to_front` on each axis of a result that has one entry a token."""
    for axis in axes:
        shape = [1] * result.dim()
        shape[0] = places.shape[0]
        shape[axis] = places.shape[1]
        result = result.gather(axis, places.reshape(shape).expand(result.shape))
    return result

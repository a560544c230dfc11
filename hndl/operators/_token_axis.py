"""What operators that read `[B, T, D]` share: lengths, advice for a wrong input, and masks in their references."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch

from ..operator import Advice, NodeView
from ..shapes import decide


def sequence_advice(s: NodeView) -> Iterator[Advice]:
    """Advice for a failed operator whose `x` is a sequence, with or without a `mask`."""
    if not s.failed:
        return
    if s.rank("x") == 2 and s.dtype("x") == "int64":
        yield Advice(f"turn token ids into vectors with embedding(num_embeddings, dim) before {s.alias}")
    elif s.rank("x") == 2:
        text = "for a series with one feature, add that axis with reshape(-1, 1)"
        yield Advice(text, insert="reshape(-1, 1)")
    elif s.rank("x") == 4:
        yield Advice("patch_embed(dim, patch_size) turns an image into a sequence")
    elif s.rank("x") == 3 and "mask" in s.inputs and s.rank("mask") == 2:
        length, covered = s.axis("x", 1), s.axis("mask", 1)
        if length is not None and covered is not None and decide(length, "==", covered + 1):
            text = "if cls_token added the extra token, pass the sequence by name and mask=pad(mask, 1, 0, value=1)"
            yield Advice(text, insert="pad(1, 0, value=1)", port="mask", likely=True)


def lengthen(s: NodeView, axis: int, amount: int) -> None:
    """`out` is `amount` longer than `x` along `axis`, in both directions."""
    if not amount:
        s.same("x", axis, "out", axis)
        return
    for source, target, change in (("x", "out", amount), ("out", "x", -amount)):
        if (size := s.axis(source, axis)) is not None:
            rule = f"{size} {'+' if change > 0 else '-'} {abs(change)}"
            s.axis(target, axis, size + change, because=[(source, axis)], rule=rule)
            return


def real_rows(x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
    """Each example's real tokens, `[length, D]`."""
    return list(x) if mask is None else [row[flags != 0] for row, flags in zip(x, mask)]


def row_by_row(
    function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, mask: torch.Tensor | None, filler: torch.Tensor
) -> torch.Tensor:
    """Apply `function` to each example's real tokens alone. Padded positions are taken from `filler`."""
    out = filler.clone()
    for index, row in enumerate(real_rows(x, mask)):
        if len(row):
            out[index, slice(None) if mask is None else mask[index] != 0] = function(row)
    return out

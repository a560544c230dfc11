"""What operators that read `[B, T, D]` share: lengths, and advice for a wrong input."""

from __future__ import annotations

from collections.abc import Iterator

from ..operator import Advice, NodeView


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
    else:
        yield from mask_advice(s)


def mask_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed operator whose mask is shorter than the sequence that it is for."""
    port = "context" if "context" in s.inputs else "x"
    if s.failed and "mask" in s.inputs and (s.rank(port), s.rank("mask")) == (3, 2):
        length = s.axis(port, 1)
        covered = s.axis("mask", 1)
        extra = length - covered if length is not None and covered is not None else None
        if isinstance(extra, int) and 0 < extra <= 8:
            mask = s.variable("mask") or "mask"
            text = (
                f"if cls_token lengthened the sequence, lengthen the mask too: write {mask} = pad({mask}, {extra}, 0, "
                "value=1), and pass the sequence to the next layer by name"
            )
            yield Advice(text, insert=f"pad({extra}, 0, value=1)", port="mask", likely=True)


def cut_advice(s: NodeView) -> Iterator[Advice]:
    """For a failed operator that cuts along `dim`, which by default is the axis of the tokens."""
    if s.failed and s.rank("x") == 3 and s.args["dim"] == 1:
        yield Advice("cut the features of the tokens with dim=-1", arguments={"dim": -1})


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

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ..text import count
from ._relations import stretch

_NOT_EINOPS = (
    "write a count of at least 1 for each axis after the batch; "
    'for einops\' "b d -> b n d", write unsqueeze(1), then repeat(n, 1)'
)


def _validate(args: Mapping[str, Any]) -> None:
    if not args["repeats"]:
        raise ValueError("repeats needs a count for each axis after the batch; repeat(4, 1) repeats the first of two")


def _relation(s: NodeView) -> None:
    repeats = s.args["repeats"]
    rank = s.rank("x")
    # A leading 1 may be meant for the batch, so it must not make a reshape before this add an axis.
    if rank is None and repeats[0] == 1 and s.rank("out") is None and not s.settled():
        return
    if rank is not None and rank != len(repeats) + 1:
        message = (
            f"repeat has {count(len(repeats), 'count')}, but {s.show('x')} has "
            f"{count(rank - 1, 'axis', 'axes')} after the batch"
        )
        s.error("E_CONSTRAINT", message, because=["repeats"])
    s.rank("x", len(repeats) + 1)
    s.rank("out", len(repeats) + 1)
    for axis, times in enumerate(repeats, 1):
        if times == 1:
            s.same("x", axis, "out", axis)
        else:
            stretch(s, axis, times)


def _advice(s: NodeView) -> Iterator[Advice]:
    repeats = s.args["repeats"]
    rank = s.rank("x")
    if not s.failed or rank in (None, len(repeats) + 1):
        return
    if rank == len(repeats) > 1 and repeats[0] == 1:
        yield Advice("repeat leaves the batch axis out, so drop the first 1", arguments={"repeats": repeats[1:]})
    else:
        yield Advice("write one count for each axis after the batch; for copies along a new axis, unsqueeze first")


def _reference(module: Repeat) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        for axis, times in enumerate(module.repeats):
            x = torch.cat([x] * times, axis)
        return x

    return run


@operator(
    "repeat",
    identity="hndl.repeat",
    summary="Lay copies of a tensor end to end along its axes.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="Axis i of `out` is `repeats[i - 1]` times that of `x`.",
    args={
        "repeats": Arg(
            "ints", (), min=1, known_as=("reps", "multiples"), help="How many copies, for each axis after the batch."
        )
    },
    positional_rest="repeats",
    validate=_validate,
    examples=[
        Example("repeat(3, 1, 1)", ("B", 1, "H", "W"), note="A greyscale image gets three equal channels."),
        Example("linear()\nunsqueeze(1)\nrepeat(5, 1)", ("B", 4), ("B", 5, 8), "One vector for each of five steps."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    hints={
        "tile": "here it is called repeat, with one count for each axis after the batch",
        "RepeatVector": "write unsqueeze(1), then repeat(n, 1)",
        "expand": "repeat copies an axis of size 1; it takes a count for each axis after the batch, not a size",
        "repeat_interleave": "unsqueeze after the axis, repeat the new axis, and merge the two with rearrange",
        "pattern=": _NOT_EINOPS,
        "repeats=": _NOT_EINOPS,
    },
)
class Repeat(nn.Module):
    """`repeat(2, 3)` is PyTorch's `x.repeat(1, 2, 3)`: the batch is never repeated and is not listed.

    A whole axis is copied, so `a b` becomes `a b a b`, as in NumPy's `tile`. This is not einops' `repeat`: for its
    `"b d -> b n d"`, write `unsqueeze(1)` and then `repeat(n, 1)`.
    """

    def __init__(self, repeats: tuple[int, ...]) -> None:
        super().__init__()
        self.repeats = (1, *repeats)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.repeat(self.repeats)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.repeats[1:]))

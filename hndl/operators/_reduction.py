"""What `mean` and `sum` share."""

from __future__ import annotations

from collections.abc import Iterator

from torch import nn

from ..operator import Advice, Arg, NodeView
from ._relations import chosen_axis

ARGS = {
    "dim": Arg(int, known_as=("axis",), help="The one axis to reduce; never the batch."),
    "keepdim": Arg(bool, False, positional=False, known_as=("keepdims",), help="Keep that axis, with a size of 1."),
}
SHAPE_TEXT = "`out` lacks the axis `dim`, or has it with a size of 1 under `keepdim`."


def reduction(s: NodeView) -> None:
    dropped = 0 if s.args["keepdim"] else 1
    if s.rank("x") is None and (rank := s.rank("out")):
        s.rank("x", rank + dropped)
    axis = chosen_axis(s, "x", "dim")
    rank = s.rank("x")
    if axis is None or rank is None:
        return
    if rank - dropped < 2:
        s.error("E_CONSTRAINT", f"{s.alias} would leave only the batch axis of {s.show('x')}", because=["dim"])
    s.rank("out", rank - dropped)
    for source in range(1, rank):
        if source != axis:
            s.same("x", source, "out", source if source < axis else source - dropped)
        elif not dropped:
            s.axis("out", axis, 1, because=[("x", axis)])


def reduction_advice(s: NodeView) -> Iterator[Advice]:
    if not s.args["keepdim"]:
        text = f"keep the axis that {s.alias} reduces with keepdim=True"
        leaves_only_batch = s.rank("x") == 2 and s.args["dim"] in (1, -1)
        yield Advice(text, arguments={"keepdim": True}, likely=s.failed and leaves_only_batch)


class Reduction(nn.Module):
    def __init__(self, dim: int, keepdim: bool) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim

    def extra_repr(self) -> str:
        return f"{self.dim}, keepdim={self.keepdim}"

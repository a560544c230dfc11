from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._batch_order import joined_role
from ._relations import chosen_axis, parts_of_sum, resize_advice, same_except, same_rank


def _relation(s: NodeView) -> None:
    ports = (*s.inputs, "out")
    for port in ports:
        s.dtype(port, s.dtype("x0"))
    if s.args["axis"] > 0:
        s.share_batch()
    if same_rank(s, *ports) and (axis := chosen_axis(s, "x0", "axis", batch=True)) is not None:
        same_except(s, axis, *ports)
        parts_of_sum(s, axis, "out", s.inputs, role=joined_role(s) if axis == 0 else "")


def _advice(s: NodeView) -> Iterator[Advice]:
    yield from resize_advice(s)
    if s.failed and s.rank("x0") == 3 and s.args["axis"] == 1:
        yield Advice("join the features of the tokens with axis=-1", arguments={"axis": -1})
    ranks = {s.rank(port) for port in s.inputs}
    if s.failed and ranks == {1, 2}:
        port = next(port for port in s.inputs if s.rank(port) == 1)
        text = f"add unsqueeze(1) to make one feature of {s.show(port)}"
        yield Advice(text, insert="unsqueeze(1)", port=port, likely=True)
        return
    if s.failed and 2 in ranks and len(ranks) > 1 and None not in ranks:  # features beside something larger
        port = next(port for port in s.inputs if s.rank(port) != 2)
        yield Advice(f"add flatten() to make features of {s.show(port)}", insert="flatten()", port=port)


@operator(
    "concat",
    summary="Join tensors end to end along one axis.",
    shape="x*:any -> out:any",
    relation=_relation,
    shape_text="The chosen axis is the sum of the inputs'; all other axes agree.",
    batch="relation",
    args={
        "input_count": Arg(int, min=2, positional=False, help="How many tensors are joined; the call sets it."),
        "axis": Arg(int, 1, positional=False, known_as=("dim",), help="The axis to join along; 0 is the batch."),
    },
    examples=[
        Example("concat(linear(x, 5), linear(x))", ("B", 4), ("B", 17), "One part may be left to inference."),
        Example("concat(left, right, axis=0)", {"left": ("B", 7), "right": ("B", 7)}, note="Two batches become one."),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=_advice,
    reference=lambda module: lambda *xs: torch.vstack([x.movedim(module.axis, 0) for x in xs]).movedim(0, module.axis),
    known_as=("cat", "Concatenate"),
    hints={
        "cat": "here it is called concat, and its default axis is 1, not 0",
        "Concatenate": "here it is called concat; its default axis is 1, so write axis=-1 for the last",
    },
)
class Concat(nn.Module):
    """The inputs keep their order and must have one dtype. Axis 1 is the channels of an image."""

    def __init__(self, input_count: int, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.cat(tensors, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"

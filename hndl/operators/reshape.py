from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ..shapes import Dim, Shape, same
from ._free_sizes import formula, solved, worked_out


def _validate(args: Mapping[str, Any]) -> None:
    shape = args["shape"]
    if shape.count(-1) > 1:
        raise ValueError("shape has more than one -1; keep one, and write the other sizes")
    if 0 in map(formula, shape) or len(shape) > 7:
        raise ValueError("shape must be up to 7 positive sizes, or -1 for one of them; leave the batch axis out")


def _drop_batch(shape: tuple[int, ...]) -> Advice:
    return Advice("reshape leaves the batch axis out, so drop the -1", arguments={"shape": shape[1:]})


def _relation(s: NodeView) -> None:
    shape = s.args["shape"]
    rank = s.rank("out")
    if rank is not None and rank <= len(shape):
        message = f"reshape gives at least {len(shape) + 1} axes, but {s.show('out')} is needed"
        s.error("E_CONSTRAINT", message, because=["shape"], help="write the sizes without the batch axis")
    for axis, size in enumerate(shape, 1):
        s.axis("out", axis, None if size == -1 else solved(s, formula(size)), because=["shape"])
    # The written sizes may be only the first ones, with the rest inferred, unless there are four or more.
    if -1 in shape or len(shape) >= 4 or (rank is None and shape and s.settled()):
        s.rank("out", len(shape) + 1)
    s.product("x", "out")

    out = s.shape("out") or ()
    if len(shape) > 1 and shape[0] == -1 and set(shape[1:]) != {1} and same(out[1], 1):
        message = f"reshape gives {s.show('out')}: unlike in PyTorch, its -1 is not the batch, which is never written"
        s.warn("E_RESHAPE", message, _drop_batch(shape), Advice("to keep an axis of size 1, write 1 for the -1"))
    written = {axis for axis, size in enumerate(shape, 1) if isinstance(size, str)}
    free = [size for axis, size in enumerate(out) if axis and axis not in written and isinstance(size, Dim)]
    if len(free) > 1:
        message = f"reshape cannot tell how to share the elements among the free sizes of {s.show('out')}"
        s.error(
            "E_RESHAPE",
            message,
            help=f"fix all but one of {', '.join(map(str, free))}, or read them from a tensor's shape",
        )


def _advice(s: NodeView) -> Iterator[Advice]:
    shape = s.args["shape"]
    if len(shape) > 1 and shape[0] == -1:  # PyTorch's x.view(-1, ...), where the -1 stands for the batch
        yield _drop_batch(shape)
    elif s.failed and shape and -1 not in shape:
        yield Advice("write -1 for the last size, to have it worked out", arguments={"shape": (*shape[:-1], -1)})


@operator(
    "reshape",
    summary="Lay each example's elements out in another shape.",
    shape="x:any, like?:any -> out:any",
    relation=_relation,
    shape_text="The number of elements in an example stays the same.",
    args={
        "shape": Arg(
            "ints", (), min=-1, free=True, known_as=("target_shape",), help="The sizes after the batch; one may be -1."
        )
    },
    positional_rest="shape",
    validate=_validate,
    examples=[
        Example("reshape(4, -1)", ("B", 24)),
        Example(
            "_, C, H, W = x.shape\nreshape(C, H * W); softmax()\nreshape(C, H, W)",
            ("B", 3, "H", "W"),
            note="Free sizes are read from `x` when the model runs.",
        ),
        Example(
            'linear()\nreshape(16)\ndeconv(3, policy="up2")', ("B", 8), ("B", 3, 8, 8), "The output fixes the rest."
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=_advice,
    reference=lambda module: lambda x, like=None: torch.stack([example.reshape(module.sizes(like)) for example in x]),
    known_as=("view",),
    hints={
        "view": "here it is called reshape, and the batch axis is left out of the sizes",
        "Unflatten": "use reshape, with every size after the batch axis",
    },
)
class Reshape(nn.Module):
    """The batch axis is never written and never changes. The last axis varies fastest.

    The sizes fix the leading axes. Further axes are added only when a neighbour or the output needs more, as `deconv`
    does after `reshape(512)`. A `-1` stands for whatever remains. It makes the number of axes final, as four sizes do.
    """

    def __init__(self, shape: tuple[int | str, ...], *, output_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        sizes: list[Any] = [size if isinstance(size, int) else -1 for size in output_shapes["out"][1:]]
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                sizes[axis] = formula(size)
        self.shape = tuple(sizes)

    def sizes(self, like: torch.Tensor | None) -> tuple[int, ...]:
        return self.shape if like is None else tuple([worked_out(size, like.shape) for size in self.shape])

    def forward(self, x: torch.Tensor, like: torch.Tensor | None = None) -> torch.Tensor:
        if like is not None:
            return x.reshape((x.shape[0], *self.sizes(like)))
        return x.flatten(1).unflatten(1, self.shape) if -1 in self.shape else x.reshape((x.shape[0], *self.shape))

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.shape))

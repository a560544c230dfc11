from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._batch_order import cut_role
from ._relations import chosen_axis, same_except, same_rank
from ._token_axis import cut_advice


def _relation(s: NodeView) -> None:
    chunks = s.args["chunks"]
    ports = ("x", *s.outputs)
    if s.args["dim"] > 0:
        s.share_batch()
    if not same_rank(s, *ports) or (axis := chosen_axis(s, "x", "dim", batch=True)) is None:
        return
    same_except(s, axis, *ports)
    if (whole := s.axis("x", axis)) is not None:
        message = f"chunk cannot cut axis {axis} of {s.show('x')} into {chunks} equal parts"
        remedy = f"{whole} is not a multiple of {chunks}; split(size) cuts unequal parts"
        s.require(whole, "%", chunks, message, because=["chunks", ("x", axis)], help=remedy)
        role = cut_role(s, chunks) if axis == 0 else ""
        for port in s.outputs:
            s.axis(port, axis, whole // chunks, because=[("x", axis)], rule=f"{whole} / {chunks}", role=role)
    elif known := next((port for port in s.outputs if s.axis(port, axis) is not None), None):
        part = s.axis(known, axis)
        s.axis("x", axis, chunks * part, because=[(known, axis)], rule=f"{chunks} × {part}")


@operator(
    "chunk",
    summary="Cut a tensor into equal parts along one axis.",
    shape="x:any -> out*:any",
    relation=_relation,
    shape_text="The chosen axis of `x` is `chunks` times that of each part.",
    batch="relation",
    outputs_from="chunks",
    args={
        "chunks": Arg(int, min=1, max=1024, known_as=("num_or_size_splits", "sections"), help="How many parts."),
        "dim": Arg(int, 1, positional=False, known_as=("axis",), help="The axis to cut; 0 is the batch."),
    },
    examples=[
        Example("linear()\na, b = chunk(2)\nsub(a, b)", ("B", 8), ("B", 5), "The linear layer gets a width of 10."),
        Example(
            "concat(left, right, axis=0)\nlinear(12)\np, q = chunk(2, dim=0)\nsub(p, q)",
            {"left": ("B", 7), "right": ("B", 7)},
            note="Two batches go through one layer.",
        ),
    ],
    category="shape",
    capabilities=STANDARD,
    advice=cut_advice,
    reference=lambda module: lambda x: x.tensor_split(module.chunks, module.dim),
    known_as=("tensor_split",),
)
class Chunk(nn.Module):
    """Returns a tuple of `chunks` tensors in order, and so clears the current tensor.

    Unlike `torch.chunk`, it refuses an axis that does not divide evenly. `dim=0` undoes `concat(axis=0)`.
    """

    def __init__(self, chunks: int, dim: int) -> None:
        super().__init__()
        self.chunks = chunks
        self.dim = dim

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return x.chunk(self.chunks, self.dim)

    def extra_repr(self) -> str:
        return f"{self.chunks}, dim={self.dim}"

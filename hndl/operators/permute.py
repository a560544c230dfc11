from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes.text import MAX_RANK
from ._relations import ROWS_FIRST, needs_an_axis


def _order(dims: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis + len(dims) + 1 if axis < 0 else axis for axis in dims)


def _call(dims: Iterable[int]) -> str:
    return f"permute({', '.join(map(str, dims))})"


def _validate(args: Mapping[str, Any]) -> None:
    dims = args["dims"]
    if len(dims) > 1 and sorted(dims) == list(range(len(dims))):
        if dims[0] == 0:
            raise ValueError(f"dims lists the batch axis, which always stays first; write {_call(dims[1:])}")
        raise ValueError(
            f"dims moves axis 0, the batch, which always stays first; if you counted without the batch, "
            f"write {_call(axis + 1 for axis in dims)}"
        )
    if not 1 <= len(dims) < MAX_RANK:
        raise ValueError(
            f"dims must list the 1 to {MAX_RANK - 1} axes after the batch; permute(3, 1, 2) puts the last of 3 first"
        )
    if sorted(_order(dims)) != list(range(1, len(dims) + 1)):
        raise ValueError(
            f"dims must hold each axis from 1 to {len(dims)} once; the batch is axis 0 and is left out, as in "
            "permute(3, 1, 2)"
        )


def _relation(s: NodeView) -> None:
    needs_an_axis(s)
    order = _order(s.args["dims"])
    rank = s.rank("x")
    if rank is not None and rank != len(order) + 1:
        message = f"{_call(s.args['dims'])} is for a tensor with {len(order) + 1} axes, but {s.show('x')} has {rank}"
        s.error("E_CONSTRAINT", message, because=["dims"], help=f"list each axis from 1 to {rank - 1} once")
    s.rank("x", len(order) + 1)
    s.rank("out", len(order) + 1)
    if order == (2, 3, 1) and s.axis("out", 1) is None:
        s.axis("out", 1, s.axis("x", 2), because=[("x", 2)], role=ROWS_FIRST)
    for axis, source in enumerate(order, 1):
        s.same("x", source, "out", axis)


@operator(
    "permute",
    summary="Reorder the axes after the batch.",
    shape="x:any -> out:any",
    relation=_relation,
    shape_text="Axis i of `out` is axis `dims[i - 1]` of `x`.",
    args={
        "dims": Arg("ints", (), known_as=("axes", "perm"), help="The input's axes after the batch, in their new order.")
    },
    positional_rest="dims",
    validate=_validate,
    examples=[
        Example("permute(3, 1, 2)", ("B", "H", "W", 3), note="Channels last to channels first."),
        Example("linear()\npermute(2, 1)", ("B", 5, 4), ("B", 7, 5), "Sizes are inferred through it."),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x.movedim(module.order, tuple(range(x.dim()))),
)
class Permute(nn.Module):
    """`permute(3, 1, 2)` is PyTorch's `x.permute(0, 3, 1, 2)`: the batch is axis 0, stays first and is not listed."""

    def __init__(self, dims: tuple[int, ...]) -> None:
        super().__init__()
        self.order = (0, *_order(dims))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.order)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.order[1:]))

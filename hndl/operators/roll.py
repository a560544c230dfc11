from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape
from ..text import count
from ._new_axes import chosen_axes

_FARTHEST = 2**31 - 1


def _validate(args: Mapping[str, Any]) -> None:
    shifts = args["shifts"]
    dims = args["dims"]
    if not dims:
        raise ValueError(
            "dims must name the axes, since without them PyTorch rolls values from one example into the next; "
            "write roll(1, dims=-1) for the last axis"
        )
    if len(shifts) != len(dims):
        raise ValueError(
            f"there must be one shift for each axis, not {count(len(shifts), 'shift')} for "
            f"{count(len(dims), 'axis', 'axes')}; write them as in roll((-3, -3), dims=(2, 3))"
        )


def _relation(s: NodeView) -> None:
    if rank := s.rank("x"):
        chosen_axes(s, "dims", rank, s.show("x"))


def _reference(module: Roll) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        for shift, axis in zip(module.shifts, module.dims):
            size = x.shape[axis]
            x = x.index_select(axis, (torch.arange(size, device=x.device) - shift) % size)
        return x

    return run


@operator(
    "roll",
    identity="hndl.roll",
    summary="Shift along some axes, and wrap around at the ends.",
    shape="x[B, ...]:any -> out[B, ...]:any",
    relation=_relation,
    shape_text="`dims` are any axes but the batch.",
    args={
        "shifts": Arg(
            "ints", min=-_FARTHEST, max=_FARTHEST, known_as=("shift",), help="How far each axis moves towards its end."
        ),
        "dims": Arg("ints", (), known_as=("dim", "axis"), help="One axis for each shift; never the batch."),
    },
    validate=_validate,
    examples=[
        Example("roll(1, 1)", ("B", "T", 8), note="Each token moves one place on, and the last comes first."),
        Example("roll((-3, -3), dims=(2, 3))", ("B", 4, 14, 14), note="The shift of Swin's windows."),
    ],
    category="shape",
    capabilities=STANDARD,
    reference=_reference,
)
class Roll(nn.Module):
    """`out = x.roll(shifts, dims)`: what leaves one end comes back at the other. Unlike in PyTorch, `dims` is required.

    To shift without wrapping around, use `pad` with one negative amount.
    """

    def __init__(self, shifts: tuple[int, ...], dims: tuple[int, ...], *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self.shifts = shifts
        self.dims = tuple(axis % len(input_shapes["x"]) for axis in dims)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.roll(self.shifts, self.dims)

    def extra_repr(self) -> str:
        return f"shifts={self.shifts}, dims={self.dims}"

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, operator


def _reference(module: CoordinateGrid) -> Callable[..., torch.Tensor]:
    ys, xs = ([2 * index / max(size - 1, 1) - 1 for index in range(size)] for size in module.grid.shape[:2])
    return lambda x: module.grid.new_tensor([[[(across, down) for across in xs] for down in ys]] * len(x))


@operator(
    "coordinate_grid",
    summary="Give the position of each pixel of an image.",
    shape="x[B, ...]:any -> out[B, H, W, 2]",
    args={
        "height": Arg(int, dim="H", min=1, help="Rows of the grid."),
        "width": Arg(int, dim="W", min=1, help="Columns of the grid."),
    },
    examples=[
        Example(
            "conv(2, 1)\nconcat(permute(2, 3, 1), coordinate_grid(4, 6), axis=3)",
            ("B", 3, 4, 6),
            note="Tell each pixel where it is.",
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("meshgrid",),
    hints={
        "affine_grid": "coordinate_grid(height, width) gives the identity grid only; transform it with other layers",
    },
)
class CoordinateGrid(nn.Module):
    """`out[b, i, j]` is (x, y): x runs evenly from -1 to 1 along the width, and y along the height. An axis of size 1
    holds -1. Only the batch size is taken from the input. The values are in the buffer `grid`, `[height, width, 2]`.
    """

    grid: torch.Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        axes = torch.meshgrid(torch.linspace(-1, 1, width), torch.linspace(-1, 1, height), indexing="xy")
        self.register_buffer("grid", torch.stack(axes, -1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # A copy, so that a caller who changes the output cannot change the buffer.
        return self.grid.repeat(x.shape[0], 1, 1, 1)

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._interpolation import neighbours
from ._normalization import widened
from ._relations import image, image_advice


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("grid") == 4 and isinstance(size := s.axis("grid", 1), int) and size == 2:
        text = f"the grid {s.show('grid')} has its coordinates first: add permute(2, 3, 1) to put them last"
        yield Advice(text, insert="permute(2, 3, 1)", port="grid", likely=True)
    yield from image_advice(s)


def _reference(module: GridSample) -> Callable[..., torch.Tensor]:
    def inside(position: torch.Tensor, size: int) -> torch.Tensor:
        if module.padding_mode == "reflection":
            low, span = (0, max(size - 1, 1)) if module.align_corners else (-0.5, size)
            position = low + span - ((position - low) % (2 * span) - span).abs()
        return position if module.padding_mode == "zeros" else position.clamp(0, size - 1)

    def taps(coordinate: torch.Tensor, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The pixels that a coordinate reads along one axis, each with its weight."""
        fraction = (coordinate + 1) / 2
        position = fraction * (size - 1) if module.align_corners else fraction * size - 0.5
        if module.mode != "bicubic":  # that mode moves each of its pixels inside instead
            position = inside(position, size)
        nearest = [(position.round(), torch.ones_like(position))]
        for pixel, weight in nearest if module.mode == "nearest" else neighbours(position, module.mode):
            pixel = (inside(pixel, size) if module.mode == "bicubic" else pixel).long()
            yield pixel.clamp(0, size - 1), weight * ((pixel >= 0) & (pixel < size))

    def run(x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        example = torch.arange(len(x), device=x.device)[:, None, None]
        pairs = itertools.product(taps(grid[..., 1], x.shape[2]), taps(grid[..., 0], x.shape[3]))
        terms = [x[example, :, row, column] * (a * b)[..., None] for (row, a), (column, b) in pairs]
        return torch.stack(terms).sum(0).movedim(-1, 1)

    return run


@operator(
    "grid_sample",
    summary="Read an image at the positions that a grid gives.",
    shape="x[B, C, H, W], grid[B, OH, OW, 2] -> out[B, C, OH, OW]",
    relation=image,
    shape_text="An `x` that looks channels-last gets a warning.",
    args={
        "mode": Arg(
            str, "bilinear", choices=("bilinear", "nearest", "bicubic"), positional=False, help="How to interpolate."
        ),
        "padding_mode": Arg(
            str, "zeros", choices=("zeros", "border", "reflection"), positional=False, help="What lies outside."
        ),
        "align_corners": Arg(
            bool, False, positional=False, help="-1 and 1 are the centres of the outer pixels, not their edges."
        ),
    },
    examples=[
        Example("grid_sample(image, grid)", {"image": ("B", 3, "H", "W"), "grid": ("B", 4, 5, 2)}),
        Example(
            'conv(2, policy="same3")\nflow = permute(2, 3, 1)\n'
            'grid_sample(x, add(flow, coordinate_grid(x, 6, 6)), padding_mode="border", align_corners=True)',
            ("B", 3, 6, 6),
            note="Warp an image by a learned flow.",
        ),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("grid_sampler",),
    hints={
        "warp": "grid_sample reads at positions from -1 to 1, not at offsets; add coordinate_grid to a flow first",
    },
)
class GridSample(nn.Module):
    """PyTorch's `grid_sample`: `out[b, :, i, j]` is `x[b]` interpolated at `grid[b, i, j]`. A position is x then y,
    from (-1, -1) at the top left to (1, 1) at the bottom right. There are no parameters.

    `coordinate_grid` at the image's own size leaves it unchanged only with `align_corners=True`.
    """

    def __init__(self, mode: str, padding_mode: str, align_corners: bool) -> None:
        super().__init__()
        self.mode = mode
        self.padding_mode = padding_mode
        self.align_corners = align_corners

    def forward(self, x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        # A 16-bit float cannot hold a position to within a pixel of a large image.
        out = F.grid_sample(widened(x), widened(grid), self.mode, self.padding_mode, self.align_corners)
        return out.to(x.dtype)

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}, padding_mode={self.padding_mode!r}, align_corners={self.align_corners}"

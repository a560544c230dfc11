from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Example, NodeView, operator
from ._normalization import epsilon
from ._relations import channels_last_image, window


def _relation(s: NodeView) -> None:
    channels_last_image(s)
    for axis in (1, 2):
        window(s, axis, kernel=2, stride=2, padding=0, ceil_mode=True)


def _reference(module: PatchMerging) -> Callable[..., torch.Tensor]:
    def run(x: torch.Tensor) -> torch.Tensor:
        batch, height, width, channels = x.shape
        joined = x.new_zeros(batch, (height + 1) // 2, (width + 1) // 2, 4, channels)
        for row in range(height):
            for column in range(width):
                joined[:, row // 2, column // 2, row % 2 + column % 2 * 2] = x[:, row, column]
        return module.reduction(module.norm(joined.flatten(3)))

    return run


@operator(
    "patch_merging",
    identity="hndl.patch_merging",
    summary="Halve an image's sides and double its channels, as between the stages of a Swin Transformer.",
    shape="x[B, H_in, W_in, ..., D] -> out[B, H_out, W_out, ..., 2*D]",
    relation=_relation,
    shape_text="The image is `[B, H, W, D]`, with its channels last. Its height and width are halved, rounding up.",
    args={"eps": epsilon(1e-5)},
    examples=[Example("conv(8, 4, stride=4)\npermute(2, 3, 1)\npatch_merging()", ("B", 3, "H", "W"))],
    category="vision",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("SwinPatchMerging",),
)
class PatchMerging(nn.Module):
    """torchvision's `PatchMerging` on `[B, H, W, D]`: `out = reduction(norm(joined))`.

    `joined` has the channels of each 2 × 2 patch side by side: top left, bottom left, top right, bottom right. An odd
    side is first padded with zeros at its end. `norm` is a layer norm, and `reduction` maps `4 * D` features to
    `2 * D` with no bias. Training and evaluation are alike.
    """

    def __init__(self, eps: float, *, D: int) -> None:
        super().__init__()
        self.reduction = nn.Linear(4 * D, 2 * D, bias=False)
        self.norm = nn.LayerNorm(4 * D, eps)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = (x.shape[1] + 1) // 2
        columns = (x.shape[2] + 1) // 2
        x = F.pad(x, (0, 0, 0, 2 * columns - x.shape[2], 0, 2 * rows - x.shape[1]))
        patches = x.unflatten(2, (columns, 2)).unflatten(1, (rows, 2))
        joined = patches.permute(0, 1, 3, 4, 2, 5).flatten(3)
        return self.reduction(self.norm(joined))

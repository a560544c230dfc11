from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD, Example, NodeView, operator
from ..shapes import axis_noun
from ._normalization import widened
from ._pooling import SHAPE_TEXT, AveragePool, advice, arguments, reference, relation, validate


def _relation(s: NodeView) -> None:
    relation(s)
    for axis, least in enumerate(s.args["kernel_size"], 2):
        size = s.axis("x", axis)
        message = f"avg_pool3d has a window of {least}, but the {axis_noun(5, axis)} of {s.show('x')} is only {size}"
        remedy = "in three dimensions PyTorch wants a whole window before padding; make it smaller, or put pad in front"
        s.require(size, ">=", least, message, because=["kernel_size", ("x", axis)], help=remedy)
        if size is None:
            s.interval("x", axis, least, None)


@operator(
    "avg_pool3d",
    identity="hndl.avg_pool3d",
    summary="Take the mean of each window of a volume.",
    shape="x[B, C, D_in, H_in, W_in] -> out[B, C, D_out, H_out, W_out]",
    relation=_relation,
    shape_text=f"{SHAPE_TEXT} The input is at least as large as the window.",
    args=arguments(3, average=True),
    validate=validate,
    examples=[
        Example("avg_pool3d(2)", ("B", 3, 4, 6, 6), note="Halve the size."),
        Example("avg_pool3d(3, stride=2, padding=1, ceil_mode=True)", ("B", 2, "T", 4, 5), note="Overlapping windows."),
    ],
    category="spatial",
    capabilities=STANDARD,
    advice=advice,
    reference=reference,
    known_as=("AvgPool3d", "AveragePooling3D", "AveragePool3d"),
)
class AvgPool3d(AveragePool, nn.AvgPool3d):
    """PyTorch's `AvgPool3d` on `[B, C, D, H, W]`: the mean of each window, a channel at a time.

    Padding is zeros. The part of a `ceil_mode` window that hangs beyond the padding is never counted.
    Triples are (depth, height, width). There are no parameters.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if isinstance(x, torch.Tensor) and x.is_cpu:  # where PyTorch has no half-precision kernel for this
            return super().forward(widened(x)).to(x.dtype)
        return super().forward(x)

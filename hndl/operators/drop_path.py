from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, operator
from ..shapes import Shape


def _reference(module: DropPath) -> Callable[..., torch.Tensor]:
    def drop(x: torch.Tensor) -> torch.Tensor:
        kept = F.dropout1d(x.flatten(1).unsqueeze(1), module.drop_prob, module.training).view_as(x)
        return kept * (1 - module.drop_prob) if module.training and not module.scale_by_keep else kept

    return drop


@operator(
    "drop_path",
    summary="Zero whole examples of a branch while training (stochastic depth).",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "drop_prob": Arg(
            float, 0.0, min=0, max=1, known_as=("p", "rate"), help="The chance that an example is dropped."
        ),
        "scale_by_keep": Arg(bool, True, positional=False, help="Divide the others by `1 - drop_prob`."),
    },
    examples=[Example("linear(32); gelu(); linear()\nadd(x, drop_path(0.1))", ("B", "T", 8))],
    category="regularization",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("StochasticDepth",),
)
class DropPath(nn.Module):
    """In training, each example becomes all zeros with probability `drop_prob`. In eval mode `out = x`.

    It belongs at the end of a residual branch, just before the `add`.
    """

    def __init__(self, drop_prob: float, scale_by_keep: bool, *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self.drop_prob = drop_prob
        self.scale_by_keep = scale_by_keep
        self.ones = (1,) * (len(input_shapes["x"]) - 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training or self.drop_prob == 0:
            return x
        keep = 1 - self.drop_prob
        kept = x.new_empty((x.shape[0], *self.ones)).bernoulli_(keep)
        return x * (kept / keep if self.scale_by_keep and keep else kept)

    def extra_repr(self) -> str:
        return f"{self.drop_prob}, scale_by_keep={self.scale_by_keep}"

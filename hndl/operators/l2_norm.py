from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ._normalization import epsilon, several_features, widened
from ._relations import chosen_axis


def _relation(s: NodeView) -> None:
    several_features(s, chosen_axis(s, "x", "dim"), centred=False)


def _reference(module: L2Norm) -> Callable[..., torch.Tensor]:
    return lambda x: x / x.square().sum(module.dim, keepdim=True).sqrt().clamp(min=module.eps)


@operator(
    "l2_norm",
    summary="Scale vectors along one axis to length 1.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`dim` is not the batch axis.",
    args={
        "dim": Arg(int, -1, known_as=("axis",), help="The axis that the vectors lie along."),
        "eps": epsilon(1e-6, "The smallest length to divide by."),
    },
    examples=[
        Example("linear(16)\nl2_norm()", ("B", 8), note="Embeddings for cosine similarity."),
        Example("l2_norm(1)", ("B", 4, "H", "W"), note="The channels of each pixel."),
    ],
    category="normalization",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("UnitNormalization", "l2_normalize", "unit_norm"),
)
class L2Norm(nn.Module):
    """`out = x / max(‖x‖, eps)` along `dim`, as PyTorch's `normalize`, so a zero vector stays zero. There are no
    parameters.
    """

    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.normalize(widened(x), dim=self.dim, eps=self.eps).to(x.dtype)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, eps={self.eps}"

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._normalization import epsilon, several_features, standardized


def _advice(s: NodeView) -> Iterator[Advice]:
    if s.failed and s.rank("cond") == 3:
        text = "cond is one vector for each example: add pool_tokens() to reduce its tokens"
        yield Advice(text, insert="pool_tokens()", port="cond", likely=True)


def _reference(module: AdaLNZero) -> Callable[..., Any]:
    def run(x: torch.Tensor, cond: torch.Tensor) -> Any:
        parts = (cond * cond.sigmoid()) @ module.modulation.weight.T + module.modulation.bias
        parts = parts.unflatten(1, (-1, x.shape[2]))
        out = standardized(x, -1, module.eps) * (1 + parts[:, 1:2]) + parts[:, :1]
        return (out, parts[:, 2:]) if module.gate else out

    return run


@operator(
    "adaln_zero",
    summary="Normalize tokens, then shift and scale them as a condition says, as in DiT.",
    shape="x[B, T, D], cond[B, D_cond] -> out[B, T, D], gate?[B, 1, D]",
    relation=lambda s: several_features(s, centred=True),
    shape_text="A `D` of 1 gets a warning.",
    outputs_from="gate",
    args={
        "eps": epsilon(1e-6),
        "gate": Arg(bool, True, positional=False, help="Also return a gate for the branch that follows."),
    },
    examples=[
        Example(
            "h, gate = adaln_zero(tokens, cond)\nadd(tokens, broadcast_mul(linear(h, 16), gate))",
            {"tokens": ("B", "T", 16), "cond": ("B", 8)},
            note="A gated residual branch, which starts as the identity.",
        ),
        Example(
            "adaln_zero(tokens, cond, gate=False)\nlinear(4)",
            {"tokens": ("B", 5, 16), "cond": ("B", 8)},
            note="A final layer needs no gate.",
        ),
    ],
    category="normalization",
    capabilities=STANDARD,
    advice=_advice,
    reference=_reference,
    known_as=("AdaLayerNormZero", "AdaLayerNorm", "adaLN"),
)
class AdaLNZero(nn.Module):
    """`shift, scale, gate = modulation(silu(cond))` in equal parts, and `out = layer_norm(x) * (1 + scale) + shift`,
    with a layer norm that has no parameters of its own (Peebles and Xie 2023).

    `modulation` is a linear layer whose `weight` and `bias` start at zero. The call returns `(out, gate)`, and `gate`
    is `[B, 1, D]`, ready for `broadcast_mul`. With `gate=False` it returns `out` alone, and `modulation` has only two
    parts. Training and evaluation are alike.
    """

    def __init__(self, eps: float, gate: bool, *, D: int, D_cond: int) -> None:
        super().__init__()
        self.eps = eps
        self.gate = gate
        self.width = D
        self.modulation = nn.Linear(D_cond, (3 if gate else 2) * D)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(self, x: torch.Tensor, cond: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        parts = self.modulation(F.silu(cond)).unsqueeze(1).split(self.width, 2)
        shift = parts[0]
        scale = parts[1]
        out = torch.addcmul(shift, F.layer_norm(x, (self.width,), eps=self.eps), 1 + scale)
        return (out, parts[2]) if self.gate else out

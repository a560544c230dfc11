from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Example, operator

_ALPHA = 1.6732632423543772
_SCALE = 1.0507009873554805


@operator(
    "selu",
    identity="hndl.selu",
    summary="Scale an elu so that deep stacks keep a variance near 1.",
    shape="x[B, ...] -> out[B, ...]",
    examples=[Example("linear(16)\nselu()", ("B", 8))],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: _SCALE * (x.clamp(min=0) + _ALPHA * x.clamp(max=0).expm1()),
)
class SELU(nn.SELU):
    """`out = 1.0507 * x` where `x > 0`, and `1.0507 * 1.6733 * (exp(x) - 1)` elsewhere (Klambauer et al. 2017).

    The variance is kept if each layer has `init={"weight": kaiming_normal(nonlinearity="linear")}`.
    """

from __future__ import annotations

from torch import nn

from ..operator import Arg, Example, NodeView, operator
from ._relations import chosen_axis


def _relation(s: NodeView) -> None:
    chosen_axis(s, "x", "dim")


@operator(
    "softmax",
    summary="Turn scores into probabilities along one axis.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`dim` is any axis but the batch.",
    args={"dim": Arg(int, -1, known_as=("axis",), help="The axis that sums to 1; never the batch.")},
    examples=[
        Example("linear()\nsoftmax()", ("B", 8), ("B", 4)),
        Example("softmax(1)", ("B", 5, "H", "W"), note="One distribution over the channels for each pixel."),
    ],
    category="activation",
    reference=lambda module: lambda x: (x - x.logsumexp(module.dim, keepdim=True)).exp(),
)
class Softmax(nn.Softmax):
    """`out = exp(x) / sum(exp(x))` along `dim`. Leave it out before `CrossEntropyLoss`, which applies its own."""

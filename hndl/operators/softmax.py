from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._relations import chosen_axis, warn_of_one_value


def _relation(s: NodeView) -> None:
    advice = Advice("for the chance of a yes, use sigmoid(); else choose the axis of the classes with dim")
    warn_of_one_value(s, chosen_axis(s, "x", "dim"), "it always gives 1", advice)


@operator(
    "softmax",
    summary="Turn scores into probabilities along one axis.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`dim` is any axis but the batch. An axis of size 1 gets a warning.",
    args={"dim": Arg(int, -1, known_as=("axis",), help="The axis that sums to 1; never the batch.")},
    examples=[
        Example("linear()\nsoftmax()", ("B", 8), ("B", 4)),
        Example("softmax(1)", ("B", 5, "H", "W"), note="One distribution over the channels for each pixel."),
    ],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: (x - x.logsumexp(module.dim, keepdim=True)).exp(),
)
class Softmax(nn.Softmax):
    """`out = exp(x) / sum(exp(x))` along `dim`. Leave it out before `CrossEntropyLoss`, which applies its own."""

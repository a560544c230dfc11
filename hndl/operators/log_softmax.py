from __future__ import annotations

from torch import nn

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from ._relations import chosen_axis, warn_of_one_value


def _relation(s: NodeView) -> None:
    advice = Advice("give each class a score of its own, and choose the axis of the classes with dim")
    warn_of_one_value(s, chosen_axis(s, "x", "dim"), "it always gives 0", advice)


@operator(
    "log_softmax",
    identity="hndl.log_softmax",
    summary="Turn scores into log-probabilities along one axis.",
    shape="x[B, ...] -> out[B, ...]",
    relation=_relation,
    shape_text="`dim` is any axis but the batch. An axis of size 1 gets a warning.",
    args={"dim": Arg(int, -1, known_as=("axis",), help="The axis of the classes; never the batch.")},
    examples=[
        Example("linear()\nlog_softmax()", ("B", 8), ("B", 4)),
        Example("log_softmax(1)", ("B", 5, "H", "W"), note="One distribution over the channels for each pixel."),
    ],
    category="activation",
    capabilities=STANDARD,
    reference=lambda module: lambda x: x - x.logsumexp(module.dim, keepdim=True),
)
class LogSoftmax(nn.LogSoftmax):
    """`out = x - log(sum(exp(x)))` along `dim`, which is what `NLLLoss` and `CTCLoss` take.

    It stays finite where `softmax` and then `log` would give minus infinity.
    """

from __future__ import annotations

from ..operator import STANDARD, Arg, Example, operator
from . import _sequence_references as plain
from ._token_layers import ACTIVATION, HIDDEN, MLP


@operator(
    "feed_forward",
    summary="Widen the last axis, apply an activation, and narrow it again.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    args={
        "hidden": HIDDEN,
        "activation": ACTIVATION,
        "dropout": Arg(
            float,
            0.0,
            min=0,
            max=1,
            exclusive_max=True,
            positional=False,
            known_as=("drop",),
            help="The chance of dropping a hidden value in training.",
        ),
        "bias": Arg(bool, True, positional=False, known_as=("use_bias",), help="Give both layers a bias."),
        "equalized": Arg(
            bool,
            False,
            positional=False,
            redefines=("*weight",),
            help="Draw weights from N(0, 1) and scale them on each call.",
        ),
    },
    examples=[
        Example("add(x, feed_forward(x, 64))", ("B", "T", 16), note="With a residual connection."),
        Example('feed_forward(24, activation="relu", equalized=True)', ("B", 8)),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=lambda module: lambda x: plain.mlp(module, x),
    known_as=("MLP", "FFN", "PositionwiseFeedForward"),
)
class FeedForward(MLP):
    """`out = down(dropout(activation(up(x))))` on the last axis, with no residual or norm.

    `up` maps D features to `hidden`, and `down` maps them back. `dropout` acts in training only.
    """

    def __init__(self, hidden: int, activation: str, dropout: float, bias: bool, equalized: bool, *, D: int) -> None:
        super().__init__(D, hidden, activation, bias, dropout=dropout, equalized=equalized)

from __future__ import annotations

from ..operator import STANDARD, Arg, Example, operator
from . import _sequence_references as plain
from ._token_layers import HIDDEN, MLP


@operator(
    "swiglu",
    summary="Apply a feed-forward layer whose hidden values are gated by SiLU.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    args={
        "hidden": HIDDEN,
        "bias": Arg(bool, False, positional=False, known_as=("use_bias", "mlp_bias"), help="Give the layers biases."),
    },
    examples=[Example("add(x, swiglu(x, 48))", ("B", "T", 16), note="With a residual connection.")],
    category="sequence",
    capabilities=STANDARD,
    reference=lambda module: lambda x: plain.mlp(module, x),
    known_as=("GatedMLP", "LlamaMLP"),
)
class SwiGLU(MLP):
    """`out = down(silu(gate(x)) * up(x))` on the last axis, as in Llama, with no residual or norm.

    `gate` and `up` map D features to `hidden`, and `down` maps them back. Training and evaluation are alike.
    """

    def __init__(self, hidden: int, bias: bool, *, D: int) -> None:
        super().__init__(D, hidden, "silu", bias, gated=True)

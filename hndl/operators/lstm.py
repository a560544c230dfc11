from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, operator
from ._recurrent import ARGS, SHAPE_TEXT, Recurrent, advice, examples, relation, stepwise


def _step(
    given: torch.Tensor, kept: torch.Tensor, h: torch.Tensor, c: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    i, f, g, o = (given + kept).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


@operator(
    "lstm",
    summary="Read a sequence with a long short-term memory.",
    shape="x[B, T, D], mask?[B, T]:any, h0?, c0? -> out[B, T, D_out], h?, c?",
    outputs_from="return_state",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=examples("lstm", ("h", "c")),
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=advice,
    reference=lambda module: stepwise(module, _step),
    hints={
        "LSTM": "here it is called lstm; the batch comes first, and it returns its state only with return_state=True",
        "LSTMCell": "for one step, give lstm a sequence [B, 1, D], with h0=, c0= and return_state=True",
        ",": "for the final state too, write y, h, c = lstm(..., return_state=True), with no inner parentheses",
        **dict.fromkeys(("hx=", "initial_state="), "pass the two states as h0= and c0=, with the batch first"),
    },
)
class LSTM(Recurrent, nn.LSTM):  # type: ignore[misc]
    """PyTorch's `nn.LSTM` with the batch first. It returns the last layer's `h` at each token.

    Each step cuts `weight_ih @ x + bias_ih + weight_hh @ h + bias_hh` into `i, f, g, o`, and sets
    `c = sigmoid(f) * c + sigmoid(i) * tanh(g)` and `h = sigmoid(o) * tanh(c)`.

    The parameters have PyTorch's names: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, then `_l1` and so
    on, with `_reverse` added for the second direction. With `bidirectional`, the forward half of the features comes
    first. `dropout` acts between layers, in training only.

    `h0` and `c0` are the initial state, and each is zeros if left out. With `return_state` the call returns
    `(out, h, c)`. Unlike PyTorch's, states have the batch first. Their rows are in PyTorch's order: layer by
    layer, the forward direction before the backward one.

    With `mask`, where nonzero marks a real token, both directions skip the padding, and the output is zero there. The
    final state is then that of the last real token, as with packed sequences; the backward direction ends at the first
    one. A row with no real token keeps its initial state.

    As with PyTorch's own layer, `torch.compile` leaves it uncompiled, and `torch.export` needs a fixed length.
    """

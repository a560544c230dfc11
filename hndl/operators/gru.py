from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, operator
from ._recurrent import ARGS, SHAPE_TEXT, Recurrent, advice, examples, relation, stepwise


def _step(
    given: torch.Tensor, kept: torch.Tensor, h: torch.Tensor, c: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    x_reset, x_update, x_new = given.chunk(3, -1)
    h_reset, h_update, h_new = kept.chunk(3, -1)
    reset = (x_reset + h_reset).sigmoid()
    update = (x_update + h_update).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return (1 - update) * new + update * h, c


@operator(
    "gru",
    summary="Read a sequence with a gated recurrent unit.",
    shape="x[B, T, D], mask?[B, T]:any, h0? -> out[B, T, D_out], h?",
    outputs_from="return_state",
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=examples("gru", ("h",)),
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=advice,
    reference=lambda module: stepwise(module, _step),
    hints={
        "GRU": "here it is called gru; the batch comes first, and it returns its state only with return_state=True",
        "GRUCell": "for one step, give gru a sequence [B, 1, D], with h0= and return_state=True",
        ",": "for the final state too, write y, h = gru(..., return_state=True)",
        **dict.fromkeys(("hx=", "initial_state="), "pass the state as h0=, with the batch first"),
        "c0=": "a gru has one state, h0; lstm has both",
    },
)
class GRU(Recurrent, nn.GRU):  # type: ignore[misc]
    """PyTorch's `nn.GRU` with the batch first. It returns the last layer's `h` at each token.

    Each step cuts `weight_ih @ x + bias_ih` and `weight_hh @ h + bias_hh` into parts for `r, z, n`, and sets
    `r = sigmoid(x_r + h_r)`, `z = sigmoid(x_z + h_z)` and `h = (1 - z) * tanh(x_n + r * h_n) + z * h`.

    The parameters have PyTorch's names: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, then `_l1` and so
    on, with `_reverse` added for the second direction. With `bidirectional`, the forward half of the features comes
    first. `dropout` acts between layers, in training only.

    `h0` is the initial state, which is zeros if left out. With `return_state` the call returns
    `(out, h)`. Unlike PyTorch's, states have the batch first. Their rows are in PyTorch's order: layer by
    layer, the forward direction before the backward one.

    With `mask`, where nonzero marks a real token, both directions skip the padding, and the output is zero there. The
    final state is then that of the last real token, as with packed sequences; the backward direction ends at the first
    one. A row with no real token keeps its initial state.

    As with PyTorch's own layer, `torch.compile` leaves it uncompiled, and `torch.export` needs a fixed length.
    """

from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, operator
from ._recurrent import ARGS, SHAPE, SHAPE_TEXT, Recurrent, advice, examples, relation, stepwise


def _step(
    given: torch.Tensor, kept: torch.Tensor, h: torch.Tensor, c: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    x_reset, x_update, x_new = given.chunk(3)
    h_reset, h_update, h_new = kept.chunk(3)
    reset = (x_reset + h_reset).sigmoid()
    update = (x_update + h_update).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return (1 - update) * new + update * h, c


@operator(
    "gru",
    summary="Read a sequence with a gated recurrent unit.",
    shape=SHAPE,
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=examples("gru"),
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=advice,
    reference=lambda module: stepwise(module, _step),
    hints={
        "GRU": "here it is called gru; the batch comes first, and it returns the whole sequence and no state",
        "GRUCell": "there is no single step; gru reads a whole sequence [B, T, D]",
        ",": 'gru returns only the sequence of outputs, and pool_tokens("last") takes its end',
    },
)
class GRU(Recurrent, nn.GRU):  # type: ignore[misc]
    """PyTorch's `nn.GRU` with the batch first and a zero initial state. It returns the last layer's `h` at each token.

    Each step cuts `weight_ih @ x + bias_ih` and `weight_hh @ h + bias_hh` into parts for `r, z, n`, and sets
    `r = sigmoid(x_r + h_r)`, `z = sigmoid(x_z + h_z)` and `h = (1 - z) * tanh(x_n + r * h_n) + z * h`.

    The parameters have PyTorch's names: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, then `_l1` and so
    on, with `_reverse` added for the second direction. With `bidirectional`, the forward half of the features comes
    first. `dropout` acts between layers, in training only.

    With `mask`, where nonzero marks a real token, both directions skip the padding, and the output is zero there.
    `pool_tokens("last", mask=mask)` then gives the final state of the forward direction. The backward direction ends at
    the first token, so with `bidirectional`, split the features with `chunk(2, dim=2)` and pool each half at its end.

    As with PyTorch's own layer, `torch.compile` leaves it uncompiled, and `torch.export` needs a fixed length.
    """
